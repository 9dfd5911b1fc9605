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
  float cut;
  Winner winner;  // Of draw 0; token -1 if not asked for, or if the estimates do not settle it.
};

// For a list of 1 to kShortlistCapacity entries that holds all that top-k keeps. It leaves out a
// top-p that weighs the whole row. The cut is at least `floor`, which is at least min-p's.
template <bool kDraws>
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

  Finished finished{};
  if (WarpId() == 0) {
    constexpr int kPerLane = kShortlistCapacity / 32;
    const auto for_own = [&](auto use) {
#pragma unroll
      for (int j = 0; j < kPerLane; ++j)
        use(j, min(32 * j + LaneId(), count - 1), 32 * j + LaneId() < count);
    };
    float scores[kPerLane];
    uint64_t higher[kPerLane];
    for_own([&](int j, int i, bool /*exists*/) {
      scores[j] = shared.list[i].score;
      higher[j] = higher_amounts[i];
    });
    const auto lowest_where = [&](auto is_kept) {
      float lowest = highest;
      for_own([&](int j, int /*i*/, bool /*exists*/) {
        if (is_kept(higher[j])) lowest = fminf(lowest, scores[j]);
      });
      return WarpLowest(lowest);
    };

    const rules::Filters filters = plan.Filters();
    const float top_k_cut = lowest_where(
        [&](uint64_t amount) { return static_cast<int32_t>(amount >> kCountShift) < plan.top_k; });
    finished = {fmaxf(top_k_cut, floor), {-1, 0}};
    if (filters.HasTopP() && !plan.weighs_whole_row) {
      const float lightest = rules::TopPFloor(filters, top_k_cut, floor);
      uint64_t total = 0;
      for_own([&](int j, int i, bool exists) {
        total += exists && scores[j] >= lightest ? amounts[i] : 0;
      });
      const uint64_t target =
          rules::TopPTarget(filters.top_p, WarpReduce<Add>(total) & kWeightMask);
      finished.cut =
          fmaxf(finished.cut,
                lowest_where([&](uint64_t amount) { return (amount & kWeightMask) < target; }));
    }
    if constexpr (kDraws) {
      Leaders leaders;
      for_own([&](int j, int i, bool exists) {
        if (exists && scores[j] >= finished.cut) leaders.Enter(keys[i], shared.list[i]);
      });
      finished.winner = leaders.OfWarp().Winner();
    }
  }
  return Share(Thread() == 0, finished);
}

}  // namespace logitd::cuda
