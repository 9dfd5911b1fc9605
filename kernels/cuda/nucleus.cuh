// Bounds top-p's cut from the counts in the fine bins, with no further pass over the row.
//
// Top-p keeps a score if (1 - p) times the weight above it is less than p times the rest. Each
// bin's weight has a least and a most, so one running sum finds where that is sure, and another
// where it is surely false. For bf16 the two nearly always meet, and give the cut itself.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/fine_bins.cuh"
#include "kernels/cuda/histogram.cuh"
#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/keys.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {

// Top-p drops all scores below `floor`, and keeps all from `sure` up.
struct Nucleus {
  float floor = rules::kLowest;
  float sure = rules::kInfinity;
};

// Bounds on some tokens' weight.
struct alignas(8) Mass {
  float least = 0;
  float most = 0;

  __device__ Mass& operator+=(const Mass& other) {
    least += other.least;
    most += other.most;
    return *this;
  }
};

// Weighs the bins that one thread sums up. They lie within one power of two, so at even steps.
template <typename Format>
class BinScale {
 public:
  __device__ BinScale(int thread, float highest, float rate, bool is_exact)
      : highest_(highest), rate_(rate) {
    using Bins = FineBins<Format>;
    const int first_bin = thread * FineHistogram::kPerThread;
    top_ = Bins::ValueOf(first_bin);
    step_ = top_ - Bins::ValueOf(first_bin + 1);
    float width = is_exact ? 0 : step_;
    if (top_ > 0) top_ += width;
    if (fabsf(top_) < 2 * Bins::kSmallest) {
      top_ += 2 * Bins::kSmallest;
      width += 4 * Bins::kSmallest;
    }
    least_per_most_ = RoughExp2(-width * rate);
  }

  // Of `count` tokens in the thread's bin `at`.
  __device__ float Most(float at, uint32_t count) const {
    const float distance = fminf(fmaf(at, -step_, top_) - highest_, 0);
    return static_cast<float>(count) * RoughExp2(distance * rate_);
  }

  __device__ Mass MassOf(float most) const { return {most * least_per_most_, most}; }

 private:
  float highest_;
  float rate_;
  float top_;
  float step_;
  float least_per_most_;
};

// Follows the counting of a row and a barrier, and leaves the bins free.
template <typename Format>
__device__ __noinline__ Nucleus BoundNucleus(float highest, float temperature, float top_p) {
  // Of the total: it covers the exponentials, the sums, and the integer weights' own rounding.
  constexpr float kDoubt = 1e-5F;
  constexpr int kPerThread = FineHistogram::kPerThread;
  using Bins = FineBins<Format>;
  const float rate = RoughRate(temperature);
  // Otherwise the bins beyond the limits would have weight.
  if (!(fabsf(highest) < Bins::kLargest / 2 && rate > 256 / Bins::kLargest)) return {};

  const bool is_exact = Bins::kIsExact && Shared().row.overlay.edit_count == 0;
  const BinScale<Format> own_scale(Thread(), highest, rate, is_exact);
  float most = 0;
  FineHistogram::ForOwnBins([&](int first, const Chunk& counts) {
    if ((counts.words[0] | counts.words[1] | counts.words[2] | counts.words[3]) == 0) return;
    const auto at = static_cast<float>(first);
#pragma unroll
    for (int i = 0; i < 4; ++i) most += own_scale.Most(at + static_cast<float>(i), counts.words[i]);
  });
  Mass* of_threads = reinterpret_cast<Mass*>(Shared().sums_of_bins);
  Mass* of_warps = of_threads + kThreads;
  const Mass own = own_scale.MassOf(most);
  const Mass reached{WarpRunningSum(own.least), WarpRunningSum(own.most)};
  of_threads[Thread()] = reached;
  if (LaneId() == 31) of_warps[WarpId()] = reached;
  const Crew team = Crew::OfTeam();
  team.Sync();

  // The first warp looks for the floor, and the second for what is sure.
  auto* bounds = static_cast<float*>(NextBoard());
  if (WarpId() < 2) {
    const bool is_floor = WarpId() == 0;
    const float share_of_most = is_floor ? top_p : 1 - top_p;
    const auto blend = [&](Mass mass) {
      return fmaf(mass.most - mass.least, share_of_most, mass.least);
    };
    const Mass of_warp = team.Sum<Mass>(of_warps[LaneId() % kWarps]);
    const Mass by_warp{WarpRunningSum(of_warp.least), WarpRunningSum(of_warp.most)};
    const float least_total = __shfl_sync(kAllLanes, by_warp.least, kWarps - 1);
    const float most_total = __shfl_sync(kAllLanes, by_warp.most, kWarps - 1);
    float target =
        is_floor ? (top_p + kDoubt) * most_total : top_p * least_total - kDoubt * most_total;
    const int warp = Descend<kWarps>(blend(by_warp), target);
    const int thread =
        32 * warp + Descend<32>(blend(team.Sum<Mass>(of_threads[32 * warp + LaneId()])), target);
    const BinScale<Format> scale(thread, highest, rate, is_exact);
    const int at = LaneId() % kPerThread;
    const uint32_t count = FineHistogram::SumOfBin(team, thread * kPerThread + at);
    const float of_bin = blend(scale.MassOf(scale.Most(static_cast<float>(at), count)));
    const auto [low, high] = Bins::RangeOf(
        thread * kPerThread + Descend<kPerThread>(WarpRunningSum(of_bin), target), is_exact);
    if (LaneId() == 0) bounds[WarpId()] = is_floor ? fmaxf(low, rules::kLowest) : high;
  }
  team.Sync();
  return {bounds[0], bounds[1]};
}

}  // namespace logitd::cuda
