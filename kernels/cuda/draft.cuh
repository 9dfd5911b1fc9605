// Tests a draft token against its draft probability q, and draws its correction.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/draw.cuh"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/notes.cuh"
#include "kernels/cuda/slot.cuh"
#include "kernels/cuda/totals.cuh"
#include "kernels/rules/arrays.h"
#include "kernels/rules/probability.h"

namespace logitd::cuda {

// Draws from max(p - q, 0). That is at most p, so the row's summaries still bound it.
struct ResidualOdds {
  static constexpr float kLikelyKey = -rules::kInfinity;
  // Rounding to an integer can double a tiny weight.
  static constexpr float kSlack = 1;
  uint64_t kept_weight;
  const void* q;
  int32_t q_dtype;

  __device__ float Rough(const rules::Scale& scale, Entry entry) const {
    const double excess = rules::Probability(scale, entry.score, kept_weight) - Q(entry);
    // In units of the highest score's weight, as the bounds are.
    const double unit = static_cast<double>(kept_weight) * (1.0 / rules::kTopWeight);
    return excess > 0 ? __log2f(static_cast<float>(fmin(excess, 1.0) * unit)) : -rules::kInfinity;
  }

  __device__ double Exact(const rules::Scale& scale, Entry entry) const {
    return rules::LogResidual(rules::Probability(scale, entry.score, kept_weight), Q(entry));
  }

  __device__ float Q(Entry entry) const { return rules::ElementAt(q, q_dtype, entry.token); }
};

template <typename Format>
__device__ __noinline__ bool AreDraftProbabilities(const void* q, int32_t length) {
  const Row row = MakeRow<Format>(q, length);
  bool valid = true;
#pragma unroll kLoadsInFlight
  for (int32_t id = row.begin + Thread(); id < row.end; id += kThreads) {
    const auto chunk = rules::BitCast<Chunk>(__ldg(row.chunks + id));
#pragma unroll
    for (int i = 0; i < Format::kPerChunk; ++i) {
      valid &= rules::IsDraftProbability(Format::Score(chunk, i));
    }
  }
  if (EdgeIndex() < row.own_edges) {
    valid &= rules::IsDraftProbability(OwnEdge<Format>(row).Get(row).score);
  }
  return Reduce<Lowest>(Crew::OfTeam(), valid ? 1U : 0U) != 0;
}

__device__ __forceinline__ Draft DraftOf(const SampleJob& job, const Slot& slot) {
  const LogitdMatrix& probs = job.draft_probs;
  if (probs.data == nullptr || Shared().plan.is_greedy) return {};
  const rules::ListSpan drafts = rules::SpanFor(job.batch.drafts, slot.owner);
  if (slot.position >= drafts.length) return {};
  const int64_t row = slot.row - slot.owner;
  const int64_t id = rules::At(job.batch.drafts.ids, drafts.start + slot.position);
  Draft draft{rules::RowData(probs, row), probs.dtype};
  if (row >= probs.rows || !rules::IsToken(id, job.batch.vocabulary)) return draft;
  draft.own_q = LeadersValue(rules::ElementAt(draft.q, draft.q_dtype, id));
  if (rules::IsDraftProbability(draft.own_q)) draft.token = static_cast<int32_t>(id);
  return draft;
}

struct DraftOutcome {
  int32_t status;  // LOGITD_ROW_OK, LOGITD_ROW_INVALID or kDraftRejected.
  int32_t token;   // -1 after a rejection that leaves no residual.
};

template <typename Format>
__device__ __noinline__ DraftOutcome TestDraft(TokenSet<Format> kept, Draft draft) {
  const Row& row = Shared().row;
  const Plan& plan = Shared().plan;
  const float score = LeadersValue(ScoreOf<Format>(row, draft.token));
  const Dice dice{kept.highest, rules::Purpose::kResidual, 0};
  const uint64_t weight = TotalWeight(kept.source, kept.floor, dice.Scale());
  const double p = score >= kept.floor ? rules::Probability(dice.Scale(), score, weight) : 0;
  if (rules::AcceptsDraft(plan.noise, p, draft.own_q)) {
    return {LOGITD_ROW_OK, draft.token};
  }

  if (!WithFormat(draft.q_dtype,
                  [&]<typename Q>(Q) { return AreDraftProbabilities<Q>(draft.q, row.length); })) {
    return {LOGITD_ROW_INVALID, -1};
  }
  const ResidualOdds odds{weight, draft.q, draft.q_dtype};
  return {kDraftRejected, LeadersValue(Draw(kept.source, kept.floor, odds, dice).token)};
}

}  // namespace logitd::cuda
