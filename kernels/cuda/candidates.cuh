// Lists a row's k highest tokens and few others, from the peaks of its first read.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/cut.cuh"
#include "kernels/cuda/list.cuh"
#include "kernels/cuda/mail.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {

// Counts the peaks in even steps down from `top`, and finds the step that holds the k-th. The last
// bin takes all lower ones. So few bins take one poll, where a Histogram takes two.
template <typename Format>
__device__ __forceinline__ auto CrossPeaks(uint32_t k, float top, float span) {
  constexpr int kPerLane = kCoarseBins / 32;
  using LaneBins = Values<uint32_t, kPerLane>;
  using Step = Ladder<uint32_t, kPerLane>::Step;
  Workspace& shared = Shared();
  const Poll poll(Crew::OfTeam());
  const float per_score = __fdividef(1, span);
  const auto count = [&](float peak) {
    // Adding 2^23 leaves the nearest whole number in the low bits.
    const float bin = fmaf(__saturatef((top - peak) * per_score), kCoarseBins - 1, 0x1p23F);
    atomicAdd(shared.coarse_bins + (__float_as_uint(bin) - __float_as_uint(0x1p23F)), 1);
  };
#pragma unroll
  for (int i = 0; i < kPeakChunks<Format>; ++i) {
    const Chunk peaks = shared.peaks[i][Thread()];
#pragma unroll
    for (int j = 0; j < Format::kPerChunk; ++j) count(Format::Score(peaks, j));
  }
  count(shared.loose_peaks[Thread()]);
  __syncthreads();
  return poll
      .Take<Step>(
          [&] {
            return reinterpret_cast<const Post<LaneBins>*>(shared.coarse_bins)[LaneId()].value;
          },
          [k](const LaneBins& counts, Step& verdict) {
            Ladder(counts).Climb(k, [&](const Step& step) { verdict = step; });
          })
      ->value;
}

// A score that at least k tokens reach, and not many more; or -inf. Each peak is some token's
// score, so the k-th highest of them will do.
template <typename Format>
__device__ __forceinline__ float BoundTopK(uint32_t k, float highest) {
  float floor = -rules::kInfinity;
  float top = highest;
  // A guess, which further rounds mend if outliers have made it too wide.
  float span = fminf(1.5F * (top - Shared().lowest_peaks[WarpId()]), kWidestCoarseSpan);
#pragma unroll 1
  for (int round = 0; round < kMaxCoarseRounds; ++round) {
    span = fmaxf(span, 0x1p-100F);
    const auto [bin, count, remaining] = CrossPeaks<Format>(k, top, span);
    if (Thread() < kCoarseBins) Shared().coarse_bins[Thread()] = 0;
    if (bin == kCoarseBins - 1) break;
    const float step = span * (1.0F / (kCoarseBins - 1));
    // No float lies between a difference and its rounding up.
    floor = fmaxf(floor, __fsub_ru(top, (static_cast<float>(bin) + 0.501F) * step));
    if (count <= k / 2 + kShortlistCapacity / 4) [[likely]]
      break;
    if (floor + step == floor) break;
    top = floor + step;
    span = 1.5F * step;
    __syncthreads();
  }
  return floor;
}

template <typename Format>
struct Candidates {
  Source<Format> source;
  float floor;                  // At most the k-th highest score.
  bool is_tied_at_top = false;  // Known to have k tokens at its highest score.

  __device__ __forceinline__ Cut TopKCut(uint32_t k, float highest) const {
    if (is_tied_at_top) return {highest, INT32_MAX, k};
    if (!source.IsListed() || source.listed > kShortlistCapacity) {
      return FindCut(source, floor, highest, ByCount{k});
    }
    return CutOfFew(Shared().list, source.listed, floor, ByCount{k},
                    [k](uint32_t /*total*/) { return k; });
  }
};

// A source that holds the k highest tokens at or above `floor`, their ties, and few others.
template <typename Format>
__device__ __forceinline__ Candidates<Format> FindCandidates(uint32_t k, float floor,
                                                             float highest) {
  const float bound = BoundTopK<Format>(k, highest);
  if (bound >= highest) [[unlikely]] {
    __syncthreads();
    return {{}, highest, true};
  }
  floor = fmaxf(floor, bound);

  AppendFromRow<Format>(floor, [floor](int32_t /*token*/, float score) { return score >= floor; });
  const int32_t listed = FinishRoster(Crew::OfTeam(), Roster::OfList());
  return {{listed <= kListCapacity ? listed : -1}, floor};
}

// The same, as a call.
template <typename Format>
__device__ __noinline__ Candidates<Format> FindGathered(uint32_t k, float floor, float highest) {
  return FindCandidates<Format>(k, floor, highest);
}

}  // namespace logitd::cuda
