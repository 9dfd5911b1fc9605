// Works out a row's parameters while the first loads are in flight. Done one after another, those
// steps would take longer than the read itself, so each has a warp.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/slot.cuh"
#include "kernels/cuda/start.cuh"
#include "kernels/cuda/summarize.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/arrays.h"
#include "kernels/rules/cuts.h"
#include "kernels/rules/noise.h"
#include "kernels/rules/parameters.h"

namespace logitd::cuda {

__device__ __forceinline__ bool WeighsWholeRow(const rules::Filters& filters, int32_t vocabulary) {
  if (filters.IsGreedy() || !filters.HasTopP()) return false;
  const float top_k_cut = filters.HasTopK(vocabulary) ? 0 : rules::kLowest;
  const float min_p_cut = filters.min_p > 0 ? 0 : rules::kLowest;
  return rules::TopPFloor(filters, top_k_cut, min_p_cut) == rules::kLowest;
}

// What is wanted of a row's filters.
enum class Use { kCut, kOneDraw, kAnything };

template <typename Format, Use kUse>
__device__ __forceinline__ Counting CountingFor(const rules::Filters& filters, int32_t vocabulary) {
  // Bounds on a cut are of no use for the cut itself unless they meet.
  if (kUse == Use::kCut && !LogitBins<Format>::kIsExact) return Counting::kNone;
  if (WeighsWholeRow(filters, vocabulary)) return Counting::kTopP;
  const bool has_large_k = filters.top_k > kMaxListedTopK && filters.HasTopK(vocabulary);
  return kUse != Use::kAnything && has_large_k && !filters.HasTopP() && !filters.IsGreedy()
             ? Counting::kTopK
             : Counting::kNone;
}

// Gives the row its overlay, and fills in the plan's fields.
__device__ __forceinline__ void OpenPlan(const Batch& batch, const Fields& fields, const Slot& slot,
                                         Row& row) {
  static_assert(kFields == kWarps);
  Plan& plan = Shared().plan;
  const int warp = __shfl_sync(kAllLanes, WarpId(), 0);
  const int64_t value = rules::ValueFor(fields.of[warp], slot.owner);
  const bool is_own = rules::HasOwn(fields.of[warp], slot.owner);
  row.overlay = OverlayOf(batch, slot);
  if (LaneId() == 0) {
    plan.fields[warp] = value;
    plan.is_own[warp] = is_own;
    if (warp == 0) plan.valid = row.overlay.mask.valid;
  }
  __syncthreads();
}

// Follows OpenPlan. The plan is whole after the next barrier.
template <typename IsValid>
__device__ __forceinline__ void CompletePlan(const Slot& slot, const Row& row, bool is_unchecked,
                                             IsValid is_valid) {
  const int warp = WarpId();
  if (LaneId() != 0 || warp == 0 || warp > (is_unchecked ? 8 : 5)) return;
  Plan& plan = Shared().plan;
  const rules::Filters filters = plan.Filters();
  if (warp == 1) {
    plan.noise =
        rules::Noise(CoordinatesOf(slot, plan.fields[kSeed], plan.fields[kOffset],
                                   plan.fields[kStream], plan.is_own[kSeed], plan.is_own[kStream]));
  } else if (warp == 2) {
    plan.draw_scale = rules::Scale(filters.IsGreedy() ? 1 : filters.temperature);
  } else if (warp == 3) {
    plan.filter_scale = rules::Scale(rules::FilterTemperature(filters));
  } else if (warp == 4) {
    plan.min_p_reach = rules::MinPReach(filters);
  } else if (warp == 5) {
    plan.is_greedy = filters.IsGreedy();
    plan.weighs_whole_row = WeighsWholeRow(filters, row.length);
    plan.top_k = static_cast<int32_t>(filters.HasTopK(row.length) ? filters.top_k : 0);
  } else if (warp == 6   ? filters.Fault() != nullptr
             : warp == 7 ? plan.Penalties().Fault() != nullptr
                         : !is_valid(plan)) {
    plan.valid = false;
  }
}

// Follows StartRow, and comes before ReadRow. is_valid(plan) adds the operation's own checks.
template <typename Format, Use kUse, typename IsValid>
__device__ __forceinline__ Counting MakePlan(const Batch& batch, const Fields& fields,
                                             const Slot& slot, Row& row, IsValid is_valid) {
  OpenPlan(batch, fields, slot, row);
  CompletePlan(slot, row, fields.has_arrays, is_valid);
  Mail::AwaitTeam();
  return CountingFor<Format, kUse>(Shared().plan.Filters(), row.length);
}

}  // namespace logitd::cuda
