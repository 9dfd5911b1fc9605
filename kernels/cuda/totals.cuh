// Exact sums over the tokens at or above a floor.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/rules/number.h"
#include "kernels/rules/weight.h"

namespace logitd::cuda {

// Calls add(score, totals) for each of them, and for some at -inf. Leaves the list as it is.
template <typename Totals, bool kMayTakeAll = true, typename Format, typename AddTo>
__device__ __forceinline__ Totals SumOver(Source<Format> source, float floor, AddTo add) {
  Totals totals{};
  source.template ForEach<kMayTakeAll>(InBins(), floor,
                                       [&](int32_t /*first_token*/, const auto& scores) {
#pragma unroll
                                         for (const float score : scores)
                                           add(score >= floor ? score : -rules::kInfinity, totals);
                                       });
  return Reduce<Add>(source.crew(), totals);
}

template <typename Format>
__device__ __forceinline__ int32_t CountFrom(Source<Format> source, float floor) {
  return SumOver<int32_t, /*kMayTakeAll=*/false>(
      source, floor, [floor](float score, int32_t& count) { count += score >= floor ? 1 : 0; });
}

// The same, for kernels that need it in several places.
template <typename Format>
__device__ __noinline__ int32_t TotalCount(Source<Format> source, float floor) {
  return CountFrom(source, floor);
}

template <typename Format>
__device__ __noinline__ uint64_t TotalWeight(Source<Format> source, float floor,
                                             rules::Scale scale) {
  return SumOver<uint64_t>(source, floor,
                           [&](float score, uint64_t& weight) { weight += scale.Weight(score); });
}

using WeightAndSurprise = Values<uint64_t, 2>;

template <typename Format>
__device__ __noinline__ WeightAndSurprise TotalWeightAndSurprise(Source<Format> source, float floor,
                                                                 rules::Scale scale) {
  return SumOver<WeightAndSurprise>(source, floor, [&](float score, WeightAndSurprise& totals) {
    totals.of[0] += scale.Weight(score);
    totals.of[1] += scale.Surprise(score);
  });
}

}  // namespace logitd::cuda
