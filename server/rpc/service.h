// SamplerService on gRPC's callback API.
#pragma once

#include <memory>

#include "absl/time/time.h"
#include "logitd/v1/sampler.pb.h"
#include "server/engine/engine.h"
#include "server/rpc/dispatch.h"

namespace grpc {
class ServerBuilder;
}

namespace logitd::rpc {

class Service {
 public:
  virtual ~Service() = default;

  // The server must be shut down before this is destroyed.
  virtual void RegisterWith(grpc::ServerBuilder& builder) = 0;

  // Serves one request, from gRPC or from a region's connection.
  virtual void Handle(Incoming incoming, std::shared_ptr<Caller> caller) = 0;

  // Frees the memory of messages that are still arriving, by ending the newer three quarters of the
  // unary calls that wait for theirs. With at most one, it also ends as many of the streams, with
  // UNAVAILABLE: an idle one looks the same, and its client should only open another.
  virtual void Shed() = 0;

  // Ends every stream, and each later one, with UNAVAILABLE once its replies are sent.
  virtual void EndStreams() = 0;

  // Returns when every call's reply has left, or at the deadline.
  virtual void AwaitIdle(absl::Time deadline) = 0;
};

// `info` answers GetInfo, and its limits are enforced.
std::unique_ptr<Service> NewService(const Pipeline& pipeline, v1::GetInfoResponse info);

}  // namespace logitd::rpc
