// Sends logits inside gRPC messages, straight from the caller's memory.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cpp/channel.h"
#include "logitd/client.h"
#include "proto/wire/tensor.h"

namespace logitd::client {

// One request and what became of it.
struct Parcel {
  int operation = 0;    // Its field in StreamRequest.
  std::string request;  // Serialized, without the logits.
  wire::TensorView logits;
  absl::StatusOr<v1::StreamResponse> reply = absl::UnavailableError("not sent");
};

absl::Status StatusOf(const v1::StreamError& error);

// A reply, or the error that it stands for.
absl::StatusOr<v1::StreamResponse> Outcome(v1::StreamResponse reply);

// Safe from many threads. A call borrows an idle stream and drives it on its own thread, so that no
// other thread has to wake for it and no call waits behind another.
class InlinePath {
 public:
  InlinePath(const std::string& target, const ClientOptions& options);
  ~InlinePath();

  [[nodiscard]] const std::shared_ptr<grpc::Channel>& channel() const { return unary_; }
  [[nodiscard]] int connections() const { return static_cast<int>(connections_.size()); }

  absl::StatusOr<v1::GetInfoResponse> GetInfo(absl::Time deadline) const;

  // Spreads the parcels over the connections, and fills in their replies. GetInfo must have worked.
  void Send(std::span<Parcel> parcels, absl::Time deadline);

 private:
  class Stream;

  struct Connection {
    std::shared_ptr<grpc::Channel> channel;
    std::vector<std::unique_ptr<Stream>> idle;
    int borrowed = 0;
  };

  void SendTogether(std::span<Parcel> parcels, absl::Time deadline);
  void SendUnary(Parcel& parcel, absl::Time deadline) const;

  const absl::StatusOr<Destination> destination_;
  const std::shared_ptr<grpc::Channel> unary_;
  std::mutex mutex_;
  std::vector<Connection> connections_;
};

}  // namespace logitd::client
