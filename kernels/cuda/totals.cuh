// Exact sums over the tokens at or above a floor.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/fine_bins.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/rules/number.h"
#include "kernels/rules/weight.h"

namespace logitd::cuda {

// Calls add(score, totals) for this thread's share of them, and for some at -inf. Leaves the list
// as it is.
template <typename Totals, bool kMayTakeAll = true, typename Format, typename AddTo>
__device__ __forceinline__ Totals OwnSum(Source<Format> source, float floor, AddTo add) {
  Totals totals{};
  source.template ForEach<kMayTakeAll>(InBins(), floor,
                                       [&](int32_t /*first_token*/, const auto& scores) {
#pragma unroll
                                         for (const float score : scores)
                                           add(score >= floor ? score : -rules::kInfinity, totals);
                                       });
  return totals;
}

template <typename Totals, bool kMayTakeAll = true, typename Format, typename AddTo>
__device__ __forceinline__ Totals SumOver(Source<Format> source, float floor, AddTo add) {
  return Reduce<Add>(source.crew(), OwnSum<Totals, kMayTakeAll>(source, floor, add));
}

template <typename Format>
__device__ __forceinline__ int32_t CountFrom(Source<Format> source, float floor) {
  return SumOver<int32_t, /*kMayTakeAll=*/false>(
      source, floor, [floor](float score, int32_t& count) { count += score >= floor ? 1 : 0; });
}

// The same, as a call.
template <typename Format>
__device__ __noinline__ int32_t TotalCount(Source<Format> source, float floor) {
  return CountFrom(source, floor);
}

template <typename Format>
__device__ __noinline__ uint64_t OwnWeight(Source<Format> source, float floor, rules::Scale scale) {
  return OwnSum<uint64_t>(source, floor,
                          [&](float score, uint64_t& weight) { weight += scale.Weight(score); });
}

template <typename Format>
__device__ __forceinline__ uint64_t TotalWeight(Source<Format> source, float floor,
                                                rules::Scale scale) {
  return Reduce<Add>(source.crew(), OwnWeight(source, floor, scale));
}

using WeightAndSurprise = Values<uint64_t, 2>;

template <typename Format>
__device__ __noinline__ WeightAndSurprise OwnWeightAndSurprise(Source<Format> source, float floor,
                                                               rules::Scale scale) {
  return OwnSum<WeightAndSurprise>(source, floor, [&](float score, WeightAndSurprise& totals) {
    totals += {{scale.Weight(score), scale.Surprise(score)}};
  });
}

// The same from the fine bins, where those within the limits hold one score each. A bin at a limit
// counts as if it did too.
template <typename Format>
__device__ __forceinline__ WeightAndSurprise WeighOwnBins(const rules::Scale& scale,
                                                          bool with_surprise) {
  WeightAndSurprise totals{};
  FineHistogram::ForScatteredBins([&](int first, const Chunk& counts) {
    if ((counts.words[0] | counts.words[1] | counts.words[2] | counts.words[3]) == 0) return;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      totals.of[0] += counts.words[i] * scale.Weight(LogitBins<Format>::ValueOf(first + i));
    if (!with_surprise) return;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      totals.of[1] += counts.words[i] * scale.Surprise(LogitBins<Format>::ValueOf(first + i));
  });
  return totals;
}

// Whether a bin's tokens all weigh the same: their distances from the highest score round alike, or
// they weigh nothing.
template <typename Format>
__device__ __forceinline__ bool WeighAlike(uint32_t bin, const rules::Scale& scale) {
  const auto [low, high] = LogitBins<Format>::RangeOf(bin);
  return FineHistogram::CountIn(bin) == 0 || low - scale.highest() == high - scale.highest() ||
         scale.RoughLog2Weight(high) < -64;
}

}  // namespace logitd::cuda
