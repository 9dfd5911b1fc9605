// Opens a team's row: starts its first loads, and works out its parameters while they are in
// flight. Done one after another, those steps would take longer than the read itself, so each has a
// warp.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/slot.cuh"
#include "kernels/cuda/summarize.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/arrays.h"
#include "kernels/rules/cuts.h"
#include "kernels/rules/noise.h"
#include "kernels/rules/parameters.h"

namespace logitd::cuda {

__device__ __forceinline__ rules::Noise NoiseOf(const Plan& plan, const Slot& slot) {
  return rules::Noise({.seed = static_cast<uint64_t>(plan.fields[kSeed]),
                       .offset = static_cast<uint64_t>(plan.fields[kOffset]) + slot.position,
                       .stream = rules::StreamOf(slot.owner, plan.fields[kStream],
                                                 plan.is_own[kStream], plan.is_own[kSeed])});
}

// The plan's fields are ready on return, and the leader's whole plan after the next barrier.
// is_valid(plan) adds the operation's own checks.
template <typename Format, typename IsValid>
__device__ __forceinline__ Row OpenRow(const Batch& batch, const Fields& fields, const Slot& slot,
                                       IsValid is_valid) {
  const void* data = RowData<Format>(batch.logits, slot.row);
  PrefetchSlice<Format>(data, batch.vocabulary);
  Team::CheckIn();

  static_assert(kFields == kWarps);
  Plan& plan = Shared().plan;
  const int warp = __shfl_sync(kAllLanes, WarpId(), 0);
  const int64_t value = rules::ValueFor(fields.of[warp], slot.owner);
  const bool is_own = rules::HasOwn(fields.of[warp], slot.owner);
  const Overlay overlay = OverlayOf(batch, slot);
  if (LaneId() == 0) {
    plan.fields[warp] = value;
    plan.is_own[warp] = is_own;
  }
  __syncthreads();

  const rules::Filters filters = plan.Filters();
  if (Team::IsLeader() && LaneId() == 0) {
    if (warp == kWarps - 1) {
      plan.noise = NoiseOf(plan, slot);
    } else if (warp == kWarps - 2) {
      plan.draw_scale = rules::Scale(filters.IsGreedy() ? 1 : filters.temperature);
    } else if (warp == kWarps - 3) {
      plan.filter_scale = rules::Scale(rules::FilterTemperature(filters));
    } else if (warp == kWarps - 4) {
      plan.min_p_reach = rules::MinPReach(filters);
    } else if (warp == kWarps - 5) {
      plan.valid = overlay.mask.valid && filters.Fault() == nullptr &&
                   plan.Penalties().Fault() == nullptr && is_valid(plan);
    }
  }
  const auto k = static_cast<int32_t>(filters.HasTopK(batch.vocabulary) ? filters.top_k : 0);
  return MakeRow<Format>(data, batch.vocabulary, overlay, k);
}

}  // namespace logitd::cuda
