#include "server/rpc/reply.h"

#include "kernels/api/validate.h"
#include "kernels/rules/arrays.h"
#include "kernels/rules/noise.h"
#include "proto/wire/demand.h"

namespace logitd::rpc {
namespace {

constexpr v1::DataType kF32 = v1::DATA_TYPE_F32;
constexpr v1::DataType kI32 = v1::DATA_TYPE_I32;

float* Floats(Outputs& outputs, v1::Tensor* field, int64_t rows, int64_t columns) {
  return static_cast<float*>(outputs.Matrix(field, kF32, rows, columns));
}

int32_t* Ints(Outputs& outputs, v1::Tensor* field, int64_t rows, int64_t columns) {
  return static_cast<int32_t*>(outputs.Matrix(field, kI32, rows, columns));
}

template <typename Reply>
void BindDetails(LogitdDetails& details, wire::Wanted wanted, int64_t slots, int64_t draws,
                 Outputs& outputs, Reply& reply) {
  if (!wanted.logprobs && !wanted.entropy && !wanted.kept && !details.logprob_token_ids.given) {
    return;
  }
  v1::Details& out = *reply.mutable_details();
  if (wanted.logprobs) {
    details.token_logprobs = Floats(outputs, out.mutable_token_logprobs(), slots, draws);
    details.ranks = Ints(outputs, out.mutable_ranks(), slots, draws);
    details.top_ids.data = Ints(outputs, out.mutable_top_ids(), slots, details.top_width);
    details.top_logprobs = Floats(outputs, out.mutable_top_logprobs(), slots, details.top_width);
  }
  if (details.logprob_token_ids.given) {
    details.named_logprobs =
        Floats(outputs, out.mutable_named_logprobs(), slots, details.logprob_token_ids.max_length);
  }
  if (wanted.entropy) {
    details.entropies = static_cast<float*>(outputs.Vector(out.mutable_entropies(), kF32, slots));
  }
  if (wanted.kept) {
    details.kept_sizes =
        static_cast<int32_t*>(outputs.Vector(out.mutable_kept_sizes(), kI32, slots));
    details.kept_ids = Ints(outputs, out.mutable_kept_ids(), slots, details.kept_width);
  }
}

template <typename Reply>
void CompleteStatuses(const Call& call, Reply& reply) {
  static_assert(v1::ROW_STATUS_EMPTY - 1 == LOGITD_ROW_EMPTY);
  for (int row = 0; row < reply.statuses_size(); ++row) {
    const int status = ++(*reply.mutable_statuses())[row];
    if (status == v1::ROW_STATUS_INVALID && reply.faults_size() < wire::kMaxRowFaults) {
      v1::RowFault& fault = *reply.add_faults();
      fault.set_row(row);
      fault.set_message(ExplainInvalidRow(call, row));
    }
  }
}

// Of Sample or Verify, where each of the rows or chains has `positions` slots.
template <typename DrawingCall, typename Reply>
void CompleteDraws(const DrawingCall& call, int64_t positions, Reply& reply) {
  CompleteStatuses(call, reply);
  const int64_t rows = reply.statuses_size();
  v1::Replay& replay = *reply.mutable_replay();
  for (int64_t row = 0; row < rows; ++row) {
    const rules::Coordinates at = rules::CoordinatesFor(call.seeding, row);
    replay.add_seeds(at.seed);
    replay.add_offsets(at.offset);
    replay.add_streams(at.stream);
  }
  if (call.details.kept_sizes == nullptr) return;
  for (int64_t slot = 0; slot < rows * positions; ++slot) {
    const int64_t cap = rules::ValueFor(call.details.kept_cap, slot / positions);
    reply.mutable_details()->add_kept_overflows(cap >= 0 && call.details.kept_sizes[slot] > cap);
  }
}

}  // namespace

void Bind(LogitdSampleCall& call, wire::Wanted wanted, Outputs& outputs,
          v1::SampleResponse& reply) {
  const int64_t rows = call.logits.rows;
  reply.set_draws(static_cast<int32_t>(call.draws));
  call.tokens.data = outputs.List(reply.mutable_token_ids(), rows * call.draws);
  call.statuses = outputs.List(reply.mutable_statuses(), rows);
  BindDetails(call.details, wanted, rows, call.draws, outputs, reply);
}

void Bind(LogitdFilterCall& call, wire::Wanted wanted, Outputs& outputs,
          v1::FilterResponse& reply) {
  const v1::DataType dtype = call.values == LOGITD_VALUES_PROCESSED
                                 ? kF32
                                 : static_cast<v1::DataType>(call.logits.dtype + 1);
  call.output = wanted.in_place ? const_cast<void*>(call.logits.data)
                                : outputs.Matrix(reply.mutable_logits(), dtype, call.logits.rows,
                                                 call.logits.columns);
  call.statuses = outputs.List(reply.mutable_statuses(), call.logits.rows);
}

void Bind(LogitdTopKCall& call, wire::Wanted wanted, Outputs& outputs, v1::TopKResponse& reply) {
  const int64_t rows = call.scores.rows;
  call.indices = Ints(outputs, reply.mutable_indices(), rows, call.width);
  if (wanted.values) call.values = Floats(outputs, reply.mutable_values(), rows, call.width);
  call.statuses = outputs.List(reply.mutable_statuses(), rows);
}

void Bind(LogitdVerifyCall& call, wire::Wanted wanted, Outputs& outputs,
          v1::VerifyResponse& reply) {
  const int64_t width = call.draft_ids.max_length + 1;
  reply.set_width(static_cast<int32_t>(width));
  call.tokens.data = outputs.List(reply.mutable_token_ids(), call.chains * width);
  call.accepted = outputs.List(reply.mutable_accepted(), call.chains);
  call.statuses = outputs.List(reply.mutable_statuses(), call.chains);
  BindDetails(call.details, wanted, call.chains * width, 1, outputs, reply);
}

void Complete(const LogitdSampleCall& call, v1::SampleResponse& reply) {
  CompleteDraws(call, 1, reply);
}

void Complete(const LogitdFilterCall& call, v1::FilterResponse& reply) {
  CompleteStatuses(call, reply);
}

void Complete(const LogitdTopKCall& call, v1::TopKResponse& reply) {
  CompleteStatuses(call, reply);
}

void Complete(const LogitdVerifyCall& call, v1::VerifyResponse& reply) {
  CompleteDraws(call, reply.width(), reply);
}

}  // namespace logitd::rpc
