// Top-k, top-p, min-p and the first draw in one step, when top-k leaves only a few candidates. This
// is the common case, and done step by step it would spend most of its time at barriers.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/cut.cuh"
#include "kernels/cuda/draw.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/cuts.h"
#include "kernels/rules/number.h"

namespace logitd::cuda {

struct Finished {
  float cut;      // The floor, if not asked for.
  Winner winner;  // Of draw 0; token -1 if not asked for, or if the estimates do not settle it.
};

// For a list of 1 to kShortlistCapacity entries that holds all that top-k keeps. It leaves out a
// top-p that weighs the whole row. The cut is at least `floor`, which is at least min-p's.
template <bool kCuts, bool kDraws>
__device__ __forceinline__ Finished FinishFew(int32_t count, float floor, float highest) {
  // An amount holds a token's weight and, above that, counts it.
  constexpr int kCountShift = 56;
  constexpr uint64_t kWeightMask = (uint64_t{1} << kCountShift) - 1;
  Workspace& shared = Shared();
  const Plan& plan = shared.plan;
  auto& [amounts, higher_amounts, keys] = shared.few;
  if (Thread() < count) {
    amounts[Thread()] = plan.filter_scale.At(highest).Weight(shared.list[Thread()].score) +
                        (uint64_t{1} << kCountShift);
  }
  __syncthreads();

  // The last warps estimate the keys while the first add up what is higher than each entry.
  if (const int i = kThreads - 1 - Thread(); kDraws && i < count) {
    keys[i] = RoughKey(PlainOdds{}, {highest, rules::Purpose::kSample, 0}, shared.list[i]);
  }
  if (WarpId() * (32 / kThreadsPerEntry) < count) {
    const int own = min(Thread() / kThreadsPerEntry, count - 1);
    const float score = shared.list[own].score;
    uint64_t higher = 0;
#pragma unroll 4
    for (int i = Thread() % kThreadsPerEntry; i < count; i += kThreadsPerEntry) {
      const uint64_t amount = amounts[i];
      higher += shared.list[i].score > score ? amount : 0;
    }
    higher = SumOverNeighbours<kThreadsPerEntry>(higher);
    if (Thread() == own * kThreadsPerEntry) higher_amounts[own] = higher;
  }
  __syncthreads();

  Finished finished{floor, {-1, 0}};
  if (WarpId() == 0) {
    constexpr int kPerLane = kShortlistCapacity / 32;
    const auto for_own = [&](auto use) {
#pragma unroll
      for (int j = 0; j < kPerLane; ++j)
        use(j, min(32 * j + LaneId(), count - 1), 32 * j + LaneId() < count);
    };
    const rules::Filters filters = plan.Filters();
    const float lightest = rules::TopPFloor(filters, rules::kLowest, floor);
    Entry entries[kPerLane];
    uint64_t higher[kPerLane];
    uint64_t total = 0;
    for_own([&](int j, int i, bool exists) {
      entries[j] = shared.list[i];
      higher[j] = higher_amounts[i];
      const bool is_in_top_k =
          exists & (static_cast<int32_t>(higher[j] >> kCountShift) < plan.top_k);
      if (!is_in_top_k) entries[j].score = NAN;
      total += entries[j].score >= lightest ? amounts[i] : 0;
    });
    const uint64_t target = rules::TopPTarget(filters.top_p, WarpReduce<Add>(total) & kWeightMask);
    const bool applies_top_p = filters.HasTopP() && !plan.weighs_whole_row;

    Leaders leaders;
    float lowest = highest;
    for_own([&](int j, int i, bool /*exists*/) {
      if (!(entries[j].score >= floor) | (applies_top_p & ((higher[j] & kWeightMask) >= target)))
        return;
      if (kDraws) leaders.Enter(keys[i], entries[j]);
      lowest = fminf(lowest, entries[j].score);
    });
    if (kCuts) finished.cut = WarpLowest(lowest);
    if (kDraws) finished.winner = leaders.OfWarp().Winner();
  }
  return Share(Thread() == 0, finished);
}

}  // namespace logitd::cuda
