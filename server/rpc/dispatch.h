// Serves one operation, however it arrived. Unary calls use the stream's messages as envelopes.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "logitd/v1/sampler.pb.h"
#include "server/engine/engine.h"
#include "server/rpc/incoming.h"

namespace logitd::rpc {

class Caller {
 public:
  virtual ~Caller() = default;

  [[nodiscard]] virtual bool IsGone() const = 0;

  // Whether the dispatching thread has nothing to do but wait for the reply.
  [[nodiscard]] virtual bool Waits() const { return false; }

  // Called once for each request, on any thread.
  virtual void Reply(const v1::StreamResponse& reply) = 0;
};

v1::StreamResponse ErrorReply(uint64_t id, const absl::Status& status);

absl::Status Unparsable(const google::protobuf::Message& message);

// Checks the request and hands it to the engine. A refusal is replied before this returns.
void Dispatch(Incoming incoming, const v1::Limits& limits, engine::Engine& engine,
              std::shared_ptr<Caller> caller);

}  // namespace logitd::rpc
