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

__device__ __forceinline__ bool WeighsWholeRow(const rules::Filters& filters, int32_t vocabulary) {
  if (filters.IsGreedy() || !filters.HasTopP()) return false;
  const float top_k_cut = filters.HasTopK(vocabulary) ? 0 : rules::kLowest;
  const float min_p_cut = filters.min_p > 0 ? 0 : rules::kLowest;
  return rules::TopPFloor(filters, top_k_cut, min_p_cut) == rules::kLowest;
}

template <typename Format>
__device__ __forceinline__ void PrefetchMask(const Row& row) {
  constexpr int kWordsPerSector = 8;
  const rules::RowMask& mask = row.overlay.mask;
  const int32_t word = (FirstToken<Format>(row, row.begin) >> 5) + Thread() * kWordsPerSector;
  if (word < min(mask.width, FirstToken<Format>(row, row.end) >> 5))
    PrefetchToL2(mask.words + word);
}

// The plan's fields are ready on return, and the whole plan after the next barrier.
// is_valid(plan) adds the operation's own checks.
template <typename Format, typename IsValid>
__device__ __forceinline__ Row OpenRow(const Batch& batch, const Fields& fields, const Slot& slot,
                                       IsValid is_valid) {
  Row row = MakeRow<Format>(RowData<Format>(batch.logits, slot.row), batch.vocabulary);
  StartReading<Format>(row);

  static_assert(kFields == kWarps);
  Plan& plan = Shared().plan;
  const int warp = __shfl_sync(kAllLanes, WarpId(), 0);
  const int64_t value = rules::ValueFor(fields.of[warp], slot.owner);
  const bool is_own = rules::HasOwn(fields.of[warp], slot.owner);
  row.overlay = OverlayOf(batch, slot);
  if (row.overlay.mask.present) PrefetchMask<Format>(row);
  if (LaneId() == 0) {
    plan.fields[warp] = value;
    plan.is_own[warp] = is_own;
  }
  __syncthreads();

  if (LaneId() == 0 && warp >= kWarps - 6) {
    const rules::Filters filters = plan.Filters();
    if (warp == kWarps - 1) {
      plan.noise = NoiseOf(plan, slot);
    } else if (warp == kWarps - 2) {
      plan.draw_scale = rules::Scale(filters.IsGreedy() ? 1 : filters.temperature);
    } else if (warp == kWarps - 3) {
      plan.filter_scale = rules::Scale(rules::FilterTemperature(filters));
    } else if (warp == kWarps - 4) {
      plan.min_p_reach = rules::MinPReach(filters);
    } else if (warp == kWarps - 5) {
      plan.valid = row.overlay.mask.valid && filters.Fault() == nullptr &&
                   plan.Penalties().Fault() == nullptr && is_valid(plan);
    } else {
      plan.is_greedy = filters.IsGreedy();
      plan.weighs_whole_row = WeighsWholeRow(filters, row.length);
      plan.top_k = static_cast<int32_t>(filters.HasTopK(row.length) ? filters.top_k : 0);
    }
  }
  return row;
}

}  // namespace logitd::cuda
