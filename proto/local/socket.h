// The control path of shared regions: protobuf messages, each after its size, on a Unix socket.
#pragma once

#include <sys/un.h>

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "google/protobuf/message_lite.h"
#include "proto/local/descriptor.h"

namespace logitd::local {

absl::StatusOr<sockaddr_un> AddressOf(const std::string& path);

// The message as it travels.
std::string Frame(const google::protobuf::MessageLite& message);

struct Waiting {
  absl::Time deadline = absl::InfiniteFuture();
  // Polls until then instead of sleeping, since a wake-up costs as much as a short call.
  absl::Time spin_until = absl::InfinitePast();
};

// For one thread at a time. UNAVAILABLE means that the connection has ended.
class Socket {
 public:
  static absl::StatusOr<Socket> Connect(const std::string& path);
  explicit Socket(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

  // Passes the descriptor `attached` too, unless it is -1. A failure ends the connection.
  absl::Status Send(absl::string_view frame, const Waiting& waiting = {}, int attached = -1);

  // Never waits. Returns how many bytes have gone.
  size_t SendWhatFits(absl::string_view frame);

  // The next message, which lasts until the next call. A call that met its deadline can be
  // repeated.
  absl::StatusOr<absl::string_view> Receive(size_t max_bytes, const Waiting& waiting = {},
                                            Descriptor* attached = nullptr);

  // These two are safe from any thread. `how` is shutdown's.
  [[nodiscard]] bool IsClosed() const;
  void Shutdown(int how) const;

 private:
  absl::Status Fill(size_t bytes, const Waiting& waiting, Descriptor* attached);
  // After a transfer has failed: OK once it is worth another try.
  [[nodiscard]] absl::Status Await(short event, const Waiting& waiting) const;

  Descriptor descriptor_;
  std::string buffer_;
  size_t filled_ = 0;
  size_t consumed_ = 0;
};

}  // namespace logitd::local
