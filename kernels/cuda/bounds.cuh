// Bounds a filter's cut from the counts in the fine bins, with no further pass over the row.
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

template <typename Format>
__device__ __forceinline__ bool AreBinsExact() {
  return LogitBins<Format>::kIsExact && Shared().row.overlay.edit_count == 0;
}

template <typename Format>
__device__ __forceinline__ Bounds BoundsOfBins(int of_floor, int of_sure) {
  const bool is_exact = AreBinsExact<Format>();
  return {fmaxf(LogitBins<Format>::RangeOf(of_floor, is_exact).low, rules::kLowest),
          LogitBins<Format>::RangeOf(of_sure, is_exact).high};
}

// Bounds the weights of bins that lie within one power of two, and so at even steps.
template <typename Format>
class BinScale {
 public:
  __device__ BinScale(int first_bin, float highest, float rate, bool is_exact)
      : highest_(highest), rate_(rate), top_(Bins::ValueOf(first_bin)), step_(Bins::StepAt(top_)) {
    const bool is_tiny = fabsf(top_) < 2 * Bins::kSmallest;
    width_ = is_exact ? 0 : step_;
    if (top_ > 0) top_ += width_;
    if (is_tiny) {
      top_ += 2 * Bins::kSmallest;
      width_ += 4 * Bins::kSmallest;
    }
  }

  // Of `count` tokens in the bin `at` places after the first.
  __device__ float Most(float at, uint32_t count) const {
    const float distance = fminf(fmaf(at, -step_, top_) - highest_, 0);
    return static_cast<float>(count) * RoughExp2(distance * rate_);
  }

  __device__ float LeastPerMost() const { return RoughExp2(-width_ * rate_); }

 private:
  using Bins = LogitBins<Format>;

  float highest_;
  float rate_;
  float top_;
  float step_;
  float width_;
};

// Follows the counting of a row and a barrier, and leaves the bins free.
template <typename Format>
__device__ __forceinline__ Bounds BoundNucleus(float highest, float temperature, float top_p) {
  // Of the total: it covers the exponentials, the sums, and the integer weights' own rounding.
  constexpr float kDoubt = 1e-5F;
  constexpr int kPerLane = FineHistogram::kPerLane;
  constexpr int kPerGroup = FineHistogram::kPerGroup;
  constexpr int kGroupsPerLane = FineHistogram::kGroupsPerLane;
  using Bins = LogitBins<Format>;
  const float rate = RoughRate(temperature);
  // Otherwise the bins beyond the limits would have weight.
  constexpr float kLimit = 0.99F * Bins::kLargest;
  if (!(highest < kLimit && (highest + kLimit) * rate > 64)) return {};

  const Poll of_groups(Crew::OfTeam());
  const Poll of_bins(Crew::OfTeam());
  const bool is_exact = AreBinsExact<Format>();
  const auto scale_from = [&](int bin) { return BinScale<Format>(bin, highest, rate, is_exact); };
  const BinScale own_scale = scale_from(Thread() * FineHistogram::kPerThread);
  float most = 0;
  FineHistogram::ForOwnBins([&](int first, const Chunk& counts) {
    if ((counts.words[0] | counts.words[1] | counts.words[2] | counts.words[3]) == 0) return;
    const auto at = static_cast<float>(first);
#pragma unroll
    for (int i = 0; i < 4; ++i) most += own_scale.Most(at + static_cast<float>(i), counts.words[i]);
  });

  // The first warp looks for the floor, and the second for what is sure.
  const bool is_floor = WarpId() == 0;
  const auto blend = [&](float most, float least) {
    return fmaf(most - least, is_floor ? top_p : 1 - top_p, least);
  };
  using Step = Ladder<float, kGroupsPerLane>::Step;
  const Post<Step>* groups = FineHistogram::PollGroups<Step, 2>(
      of_groups, most, [&](Values<float, kGroupsPerLane> masses, Step& verdict) {
        const float most_total = SumOverNeighbours<32>(masses.Sum());
        float least_total = 0;
#pragma unroll
        for (int i = 0; i < kGroupsPerLane; ++i) {
          // Two groups make a power of two.
          const int first_bin = (LaneId() * kGroupsPerLane + i / 2 * 2) * kPerGroup;
          const float least = masses.of[i] * scale_from(first_bin).LeastPerMost();
          least_total += least;
          masses.of[i] = blend(masses.of[i], least);
        }
        const Ladder ladder(masses);
        least_total = SumOverNeighbours<32>(least_total);
        ladder.Climb(
            is_floor ? (top_p + kDoubt) * most_total : top_p * least_total - kDoubt * most_total,
            [&](const Step& step) { verdict = step; });
      });
  using BothCounts = Values<uint32_t, 2 * kPerLane>;
  const Post<int>* bins = of_bins.Take<int, 2>(
      [&] {
        const auto of_floor = FineHistogram::OfGroup(groups[0].value.index);
        const auto of_sure = FineHistogram::OfGroup(groups[1].value.index);
        return BothCounts{{of_floor.of[0], of_floor.of[1], of_sure.of[0], of_sure.of[1]}};
      },
      [&](const BothCounts& counts, int& verdict) {
        const Step group = groups[WarpId()].value;
        const BinScale scale = scale_from(group.index * kPerGroup);
        Values<float, kPerLane> masses;
#pragma unroll
        for (int i = 0; i < kPerLane; ++i) {
          const float most = scale.Most(static_cast<float>(LaneId() * kPerLane + i),
                                        is_floor ? counts.of[i] : counts.of[kPerLane + i]);
          masses.of[i] = blend(most, most * scale.LeastPerMost());
        }
        Ladder(masses).Climb(group.remaining, [&](const auto& step) {
          verdict = group.index * kPerGroup + step.index;
        });
      });
  return BoundsOfBins<Format>(bins[0].value, bins[1].value);
}

// Likewise for top-k, unless its bin is so crowded that most draws would have to be checked.
template <typename Format>
__device__ __forceinline__ Bounds BoundByCount(uint32_t k) {
  const auto crossing = FineHistogram::Cross(Crew::OfTeam(), [k](uint32_t /*total*/) { return k; });
  if (crossing.bin < 0) return {rules::kLowest, rules::kLowest};
  const Bounds bounds = BoundsOfBins<Format>(crossing.bin, crossing.bin);
  // What crowds the last bin is forbidden.
  const bool is_of_use =
      bounds.floor == bounds.sure || crossing.count <= k || crossing.bin == kFineBins - 1;
  return is_of_use ? bounds : Bounds{};
}

}  // namespace logitd::cuda
