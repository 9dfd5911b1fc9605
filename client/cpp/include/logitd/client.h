// The C++ client of logitd.v1.SamplerService. Requests and replies are the service's own messages.
//
//   logitd::Client client("127.0.0.1:50051");
//   logitd::v1::SampleRequest request;
//   request.mutable_shaping()->mutable_top_p()->set_value(0.9F);
//   auto reply = client.Sample({.data = logits, .rows = 8, .columns = 50257}, request);
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "logitd/v1/sampler.pb.h"

namespace grpc {
class Channel;
}

namespace logitd {

namespace client {
class Region;
}

// Logits in the caller's memory, or in one of the client's buffers.
struct Logits {
  const void* data = nullptr;
  v1::DataType dtype = v1::DATA_TYPE_F32;
  int64_t rows = 1;
  int64_t columns = 0;
  std::optional<int64_t> row_stride;  // In elements. Default: the columns.
};

struct CallOptions {
  // For the whole call, with all its pieces and retries.
  absl::Duration timeout = absl::Seconds(60);
  // By default a failed row fails the call with FAILED_PRECONDITION, since its token of -1 is easy
  // to use by mistake; ReplyIn gets the whole reply back. With this, check `statuses` yourself.
  bool allow_failed_rows = false;
  // The cudaStream_t that writes logits in a buffer. Without it, a call waits for all streams.
  std::optional<void*> cuda_stream;
};

// Paths of files, which are read when a client is made. An unreadable one fails every call.
struct Credentials {
  std::string tls_ca;    // The authorities to trust. Default: the system's.
  std::string tls_cert;  // This client's own, with its key, for mutual TLS.
  std::string tls_key;
  std::string tls_server_name;  // To expect in the server's certificate. Default: the target's.
  std::string token_file;       // A bearer token.

  bool operator==(const Credentials&) const = default;
};

struct ClientOptions {
  // Large batches and concurrent calls are spread over up to this many.
  int connections = 8;
  // Turns TLS on.
  std::optional<Credentials> credentials;
};

enum class BufferKind { kHost, kGpu };

// Memory shared with a server on this machine. Logits that lie in it are not sent: pass their
// address to the client that made it, as any other. Calls on one buffer take turns, so give each
// thread its own. Copies share the memory, and the last one frees it.
class Buffer {
 public:
  // A device pointer for BufferKind::kGpu. It starts zeroed.
  [[nodiscard]] void* data() const;
  // At least what was asked for.
  [[nodiscard]] size_t size() const;

  // Copy to and from the start of a buffer of either kind, for callers without the CUDA runtime.
  absl::Status Write(const void* from, size_t bytes) const;
  absl::Status Read(void* to, size_t bytes) const;

 private:
  friend class Client;
  explicit Buffer(std::shared_ptr<client::Region> region) : region_(std::move(region)) {}

  std::shared_ptr<client::Region> region_;
};

// For a request's `bitmask.words`, `prompt_mask.words` or `draft_probs`: stands for rows that lie
// in the same buffer as the call's logits, and so need not be sent. A mask's dtype is
// DATA_TYPE_I32.
v1::Tensor InBuffer(const Logits& rows);

// Safe to use from many threads. A large batch is sent in pieces, side by side, with the same
// result. A request without a seed gets one before it is split or retried; one with a seed must
// have an offset. The tensors of a reply are always `raw`.
class Client {
 public:
  // HOST:PORT, unix:PATH or any other gRPC target. Connects on the first call.
  explicit Client(const std::string& target, const ClientOptions& options = {});
  ~Client();
  Client(Client&&) noexcept;
  Client& operator=(Client&&) noexcept;

  // With the logits in the caller's memory, and none in the request.
  absl::StatusOr<v1::SampleResponse> Sample(const Logits& logits, v1::SampleRequest request,
                                            const CallOptions& options = {}) const;
  absl::StatusOr<v1::FilterResponse> Filter(const Logits& logits, v1::FilterRequest request,
                                            const CallOptions& options = {}) const;
  absl::StatusOr<v1::TopKResponse> TopK(const Logits& scores, v1::TopKRequest request,
                                        const CallOptions& options = {}) const;
  absl::StatusOr<v1::VerifyResponse> Verify(const Logits& logits, v1::VerifyRequest request,
                                            const CallOptions& options = {}) const;

  // With the logits in the request.
  absl::StatusOr<v1::SampleResponse> Send(v1::SampleRequest request,
                                          const CallOptions& options = {}) const;
  absl::StatusOr<v1::FilterResponse> Send(v1::FilterRequest request,
                                          const CallOptions& options = {}) const;
  absl::StatusOr<v1::TopKResponse> Send(v1::TopKRequest request,
                                        const CallOptions& options = {}) const;
  absl::StatusOr<v1::VerifyResponse> Send(v1::VerifyRequest request,
                                          const CallOptions& options = {}) const;

  // If this thread has a current CUDA context, a GPU buffer is on its device and a host buffer is
  // pinned for it. Calls then wait for its queued writes. A buffer does not survive its server.
  absl::StatusOr<Buffer> NewBuffer(size_t bytes, BufferKind kind = BufferKind::kHost,
                                   const CallOptions& options = {}) const;

  absl::StatusOr<v1::GetInfoResponse> GetInfo(const CallOptions& options = {}) const;

  // For the server's other services, such as health. Null if the credentials are unreadable.
  [[nodiscard]] const std::shared_ptr<grpc::Channel>& channel() const;

 private:
  class Connection;
  std::unique_ptr<Connection> connection_;
};

// OK if every row is; else the error that a call gives by default, which names the failed rows.
// `Reply` is one of the four operations' replies.
template <typename Reply>
absl::Status CheckRows(const Reply& reply);

// The whole reply that such an error carries; nothing for any other status.
template <typename Reply>
std::optional<Reply> ReplyIn(const absl::Status& status);

// The elements of a reply's tensor: float for F32, int32_t for I32, uint16_t for F16 and BF16.
template <typename Element>
absl::Span<const Element> Elements(const v1::Tensor& tensor) {
  return {reinterpret_cast<const Element*>(tensor.raw().data()),
          tensor.raw().size() / sizeof(Element)};
}

}  // namespace logitd
