// Opens a team's row, and works out its parameters while the first loads are in flight. Done one
// after another, those steps would take longer than the read itself, so each has a warp.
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

__device__ __forceinline__ rules::Noise NoiseOf(const Slot& slot, int64_t seed, int64_t offset,
                                                int64_t stream, bool has_own_seed,
                                                bool has_own_stream) {
  return rules::Noise(
      {.seed = static_cast<uint64_t>(seed),
       .offset = static_cast<uint64_t>(offset) + slot.position,
       .stream = rules::StreamOf(slot.owner, stream, has_own_stream, has_own_seed)});
}

__device__ __forceinline__ bool WeighsWholeRow(const rules::Filters& filters, int32_t vocabulary) {
  if (filters.IsGreedy() || !filters.HasTopP()) return false;
  const float top_k_cut = filters.HasTopK(vocabulary) ? 0 : rules::kLowest;
  const float min_p_cut = filters.min_p > 0 ? 0 : rules::kLowest;
  return rules::TopPFloor(filters, top_k_cut, min_p_cut) == rules::kLowest;
}

// Starts the first read. The row has no overlay yet.
template <typename Format>
__device__ __forceinline__ Row StartRow(const Batch& batch, const Slot& slot) {
  constexpr int kWordsPerSector = 8;
  const Row row = MakeRow<Format>(RowData<Format>(batch.logits, slot.row), batch.vocabulary);
  Mail::AwaitTeam();
  WaitForInputs(batch);
  StartReading<Format>(row);
  // The row's mask is most likely this one, and an index would take as long to come as it does.
  if (const LogitdBitmask& masks = batch.bitmask; masks.masks > 0) {
    const int32_t word = (FirstToken<Format>(row, row.begin) >> 5) + Thread() * kWordsPerSector;
    if (word < masks.width && word <= FirstToken<Format>(row, row.end) >> 5 &&
        (masks.index.data == nullptr || Team::Size() > 1)) {
      PrefetchToL2(masks.words + min(int64_t{slot.row}, masks.masks - 1) * masks.row_stride + word);
    }
  }
  return row;
}

// Follows StartRow, and gives the row its overlay. The plan's fields are ready on return, and the
// whole plan after the next barrier. is_valid(plan) adds the operation's own checks.
template <typename IsValid>
__device__ __forceinline__ void MakePlan(const Batch& batch, const Fields& fields, const Slot& slot,
                                         Row& row, IsValid is_valid) {
  static_assert(kFields == kWarps);
  Plan& plan = Shared().plan;
  const int warp = __shfl_sync(kAllLanes, WarpId(), 0);
  const int64_t value = rules::ValueFor(fields.of[warp], slot.owner);
  const bool is_own = rules::HasOwn(fields.of[warp], slot.owner);
  row.overlay = OverlayOf(batch, slot);
  if (LaneId() == 0) {
    plan.fields[warp] = value;
    plan.is_own[warp] = is_own;
  }
  __syncthreads();

  if (LaneId() != 0 || warp < kWarps - 6) return;
  const rules::Filters filters = plan.Filters();
  if (warp == kWarps - 1) {
    plan.noise = NoiseOf(slot, plan.fields[kSeed], plan.fields[kOffset], plan.fields[kStream],
                         plan.is_own[kSeed], plan.is_own[kStream]);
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

}  // namespace logitd::cuda
