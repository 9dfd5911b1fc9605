// Serves one operation, however it arrived. Unary calls use the stream's messages as envelopes.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "logitd/v1/sampler.pb.h"
#include "server/admission/admission.h"
#include "server/engine/engine.h"
#include "server/rpc/incoming.h"
#include "server/telemetry/metrics.h"

namespace logitd::rpc {

using Ticket = std::unique_ptr<admission::Ticket>;

class Caller {
 public:
  virtual ~Caller() = default;

  [[nodiscard]] virtual bool IsGone() const = 0;

  // Whether the dispatching thread has nothing to do but wait for the reply.
  [[nodiscard]] virtual bool Waits() const { return false; }

  // Called once for each request, on any thread. The ticket is to be kept until the reply has left;
  // a request that was not admitted has none.
  virtual void Reply(const v1::StreamResponse& reply, Ticket ticket) = 0;
};

// What a request passes through.
struct Pipeline {
  admission::Admission& admission;
  engine::Engine& engine;
  telemetry::Metrics& metrics;
};

v1::StreamResponse ErrorReply(uint64_t id, const absl::Status& status);

absl::Status Unparsable(const google::protobuf::Message& message);

// Checks the request and hands it to the engine. A refusal is replied before this returns.
void Dispatch(Incoming incoming, const v1::Limits& limits, const Pipeline& pipeline,
              std::shared_ptr<Caller> caller);

}  // namespace logitd::rpc
