#include "logitd/client.h"

#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>

#include <algorithm>
#include <limits>
#include <mutex>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cpp/merge.h"
#include "client/cpp/split.h"
#include "logitd/v1/sampler.grpc.pb.h"
#include "proto/wire/decode.h"
#include "proto/wire/demand.h"

namespace logitd {
namespace {

using Stub = v1::SamplerService::Stub;

template <typename Request, typename Reply>
using Method = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Reply*);

// More than the fields around a tensor's data take.
constexpr int64_t kTensorFraming = 64;

// The service holds no state and the seed is fixed beforehand, so a retry gives the same reply.
constexpr const char* kServiceConfig = R"({
  "methodConfig": [{
    "name": [{"service": "logitd.v1.SamplerService"}],
    "retryPolicy": {"maxAttempts": 3, "initialBackoff": "0.05s", "maxBackoff": "1s",
                    "backoffMultiplier": 4, "retryableStatusCodes": ["UNAVAILABLE"]}
  }]
})";

std::shared_ptr<grpc::Channel> NewChannel(const std::string& target) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // The server bounds its replies.
  arguments.SetServiceConfigJSON(kServiceConfig);
  // By default gRPC retries no request over 256 KiB, which is less than one row.
  arguments.SetInt(GRPC_ARG_PER_RPC_RETRY_BUFFER_SIZE, std::numeric_limits<int>::max());
  return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
}

bool Covers(const v1::CounterParameter& parameter, int row) {
  return parameter.has_value() || (row < parameter.rows_size() &&
                                   (row >= parameter.present_size() || parameter.present(row)));
}

absl::Status PrepareSeeding(v1::Seeding& seeding) {
  const int rows = std::max({1, seeding.seed().rows_size(), seeding.offset().rows_size()});
  for (int row = 0; row < rows; ++row) {
    if (Covers(seeding.seed(), row) && !Covers(seeding.offset(), row)) {
      return absl::InvalidArgumentError(
          "a seed needs an offset, or every step would get the same noise: pass the decoding "
          "step, or 0 for a single draw");
    }
  }
  wire::FixSeed(seeding);
  return absl::OkStatus();
}

absl::StatusOr<wire::TensorView> ViewOf(const Logits& logits) {
  const int64_t stride = logits.row_stride.value_or(logits.columns);
  if ((logits.data == nullptr && logits.rows > 0) || logits.rows < 0 || logits.columns < 1 ||
      stride < 0) {
    return absl::InvalidArgumentError("logits need data, columns, and rows and a row_stride >= 0");
  }
  return wire::TensorView{.data = static_cast<const char*>(logits.data),
                          .dtype = logits.dtype,
                          .rows = logits.rows,
                          .columns = logits.columns,
                          .row_stride = stride,
                          .is_matrix = true};
}

// OUT_OF_RANGE if the piece is too large for one message.
template <typename Request>
absl::Status CheckFits(const client::Piece<Request>& piece, const v1::Limits& limits) {
  if (piece.logits.columns > limits.max_columns()) {
    return absl::InvalidArgumentError(absl::StrCat(wire::kLogitsField<Request>, " has ",
                                                   piece.logits.columns, " columns; the limit is ",
                                                   limits.max_columns()));
  }
  const auto decoded = wire::Decode(piece.request, piece.logits);
  if (!decoded.ok()) return decoded.status();
  const int64_t bytes = static_cast<int64_t>(piece.request.ByteSizeLong()) +
                        piece.logits.PackedBytes() + kTensorFraming;
  if (bytes > limits.max_message_bytes()) {
    return absl::OutOfRangeError(absl::StrCat("the request's size is ", bytes,
                                              ", but max_message_bytes is ",
                                              limits.max_message_bytes()));
  }
  return wire::CheckDemand(wire::DemandOf(*decoded, wire::Form::kRaw), limits);
}

}  // namespace

class Client::Connection {
 public:
  explicit Connection(const std::string& target) : channel_(NewChannel(target)), stub_(channel_) {}

  [[nodiscard]] const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Invoke(Method<Request, Reply> method, const Request& request,
                               absl::Time deadline) {
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(deadline));
    Reply reply;
    const grpc::Status status = (stub_.*method)(&context, request, &reply);
    if (status.ok()) return reply;
    return absl::Status(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  }

  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Run(Method<Request, Reply> method, Request request,
                            const CallOptions& options) {
    v1::Tensor logits;
    logits.Swap(&wire::LogitsOf(request));
    return Run(method, wire::View(logits, wire::kLogitsField<Request>), std::move(request),
               options);
  }

  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Run(Method<Request, Reply> method,
                            const absl::StatusOr<wire::TensorView>& logits, Request request,
                            const CallOptions& options) {
    const absl::Time deadline = absl::Now() + options.timeout;
    if (!logits.ok()) return logits.status();
    if (wire::LogitsOf(request).data_case() != v1::Tensor::DATA_NOT_SET) {
      return absl::InvalidArgumentError("logits are given both in the request and beside it");
    }
    if constexpr (requires { request.seeding(); }) {
      if (auto status = PrepareSeeding(*request.mutable_seeding()); !status.ok()) return status;
    }
    const absl::StatusOr<v1::Limits> limits = Limits(deadline);
    if (!limits.ok()) return limits.status();

    const auto merge = MergerFor<Reply>(request);
    std::vector<Reply> parts;
    absl::Status status =
        SendPieces(method, {std::move(request), *logits}, *limits, deadline, parts);
    if (!status.ok()) return status;
    Reply reply = parts.size() == 1 ? std::move(parts.front()) : merge(parts);
    if (!options.allow_failed_rows) status = CheckRows(reply);
    if (!status.ok()) return status;
    return reply;
  }

 private:
  template <typename Reply, typename Request>
  static auto MergerFor(const Request& request) {
    if constexpr (std::is_same_v<Request, v1::TopKRequest>) {
      return [fill = request.has_fill() ? request.fill() : -1, lowest = request.lowest_first()](
                 const std::vector<Reply>& parts) { return client::Merge(parts, fill, lowest); };
    } else {
      return [](const std::vector<Reply>& parts) { return client::Merge(parts); };
    }
  }

  template <typename Request, typename Reply>
  absl::Status SendPieces(Method<Request, Reply> method, client::Piece<Request> piece,
                          const v1::Limits& limits, absl::Time deadline,
                          std::vector<Reply>& parts) {
    absl::Status fits = CheckFits(piece, limits);
    if (fits.ok()) {
      wire::LogitsOf(piece.request) = wire::Pack(piece.logits);
      absl::StatusOr<Reply> reply = Invoke(method, piece.request, deadline);
      if (reply.ok()) {
        parts.push_back(*std::move(reply));
        return absl::OkStatus();
      }
      // The server may have been replaced by one with lower limits.
      if (absl::IsOutOfRange(reply.status()) || absl::IsResourceExhausted(reply.status())) {
        const std::lock_guard lock(mutex_);
        limits_.reset();
      }
      return reply.status();
    }
    if (!absl::IsOutOfRange(fits)) return fits;
    auto halves = client::Halve(std::move(piece));
    if (absl::IsOutOfRange(halves.status())) {
      return absl::OutOfRangeError(
          absl::StrCat("even one row or chain is too large: ", fits.message()));
    }
    if (!halves.ok()) return halves.status();
    for (auto& half : *halves) {
      absl::Status status = SendPieces(method, std::move(half), limits, deadline, parts);
      if (!status.ok()) return status;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<v1::Limits> Limits(absl::Time deadline) {
    if (const std::lock_guard lock(mutex_); limits_) return *limits_;
    const auto info = Invoke(&Stub::GetInfo, {}, deadline);
    if (!info.ok()) return info.status();
    const std::lock_guard lock(mutex_);
    return limits_.emplace(info->limits());
  }

  const std::shared_ptr<grpc::Channel> channel_;
  Stub stub_;
  std::mutex mutex_;
  std::optional<v1::Limits> limits_;
};

Client::Client(const std::string& target) : connection_(std::make_unique<Connection>(target)) {}
Client::~Client() = default;
Client::Client(Client&&) noexcept = default;
Client& Client::operator=(Client&&) noexcept = default;

absl::StatusOr<v1::SampleResponse> Client::Sample(const Logits& logits, v1::SampleRequest request,
                                                  const CallOptions& options) const {
  return connection_->Run(&Stub::Sample, ViewOf(logits), std::move(request), options);
}

absl::StatusOr<v1::FilterResponse> Client::Filter(const Logits& logits, v1::FilterRequest request,
                                                  const CallOptions& options) const {
  return connection_->Run(&Stub::Filter, ViewOf(logits), std::move(request), options);
}

absl::StatusOr<v1::TopKResponse> Client::TopK(const Logits& scores, v1::TopKRequest request,
                                              const CallOptions& options) const {
  return connection_->Run(&Stub::TopK, ViewOf(scores), std::move(request), options);
}

absl::StatusOr<v1::VerifyResponse> Client::Verify(const Logits& logits, v1::VerifyRequest request,
                                                  const CallOptions& options) const {
  return connection_->Run(&Stub::Verify, ViewOf(logits), std::move(request), options);
}

absl::StatusOr<v1::SampleResponse> Client::Send(v1::SampleRequest request,
                                                const CallOptions& options) const {
  return connection_->Run(&Stub::Sample, std::move(request), options);
}

absl::StatusOr<v1::FilterResponse> Client::Send(v1::FilterRequest request,
                                                const CallOptions& options) const {
  return connection_->Run(&Stub::Filter, std::move(request), options);
}

absl::StatusOr<v1::TopKResponse> Client::Send(v1::TopKRequest request,
                                              const CallOptions& options) const {
  return connection_->Run(&Stub::TopK, std::move(request), options);
}

absl::StatusOr<v1::VerifyResponse> Client::Send(v1::VerifyRequest request,
                                                const CallOptions& options) const {
  return connection_->Run(&Stub::Verify, std::move(request), options);
}

absl::StatusOr<v1::GetInfoResponse> Client::GetInfo(const CallOptions& options) const {
  return connection_->Invoke(&Stub::GetInfo, {}, absl::Now() + options.timeout);
}

const std::shared_ptr<grpc::Channel>& Client::channel() const { return connection_->channel(); }

}  // namespace logitd
