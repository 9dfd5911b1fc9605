// Exact sums over the tokens at or above a floor.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/rules/number.h"
#include "kernels/rules/weight.h"

namespace logitd::cuda {

template <typename Total, typename Format, typename Term>
__device__ __forceinline__ Total SumOver(Source<Format> source, float floor, Term term) {
  Total total = 0;
  source.ForEach(InList(), floor, [&](int32_t /*first_token*/, const auto& scores) {
#pragma unroll
    for (const float score : scores) total += term(score >= floor ? score : -rules::kInfinity);
  });
  return Reduce<Add>(source.crew(), total);
}

template <typename Format>
__device__ __noinline__ int32_t TotalCount(Source<Format> source, float floor) {
  return SumOver<int32_t>(source, floor, [floor](float score) { return score >= floor ? 1 : 0; });
}

template <typename Format>
__device__ __noinline__ uint64_t TotalWeight(Source<Format> source, float floor,
                                             rules::Scale scale) {
  return SumOver<uint64_t>(source, floor, [&](float score) { return scale.Weight(score); });
}

template <typename Format>
__device__ __noinline__ uint64_t TotalSurprise(Source<Format> source, float floor,
                                               rules::Scale scale) {
  return SumOver<uint64_t>(source, floor, [&](float score) { return scale.Surprise(score); });
}

}  // namespace logitd::cuda
