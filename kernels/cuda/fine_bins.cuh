// Counts every token of a row as it is read, in bins that need no knowledge of the row: one for
// each bf16 value of 32 powers of two in magnitude, the highest first. The four bins at those
// limits also take all that lies beyond them.
#pragma once

#include <cuda_bf16.h>

#include <cstdint>

#include "kernels/cuda/format.cuh"
#include "kernels/cuda/histogram.cuh"
#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/tuning.h"
#include "kernels/rules/number.h"

namespace logitd::cuda {

using FineHistogram = Histogram<uint32_t, kFineBins>;

template <typename Format, int kLeastPower = kLeastPowerOfScores>
class FineBins {
 public:
  // Whether a bin within the limits holds one score only, as long as none is edited.
  static constexpr bool kIsExact = ::cuda::std::is_same_v<Format, Bf16>;
  static constexpr float kSmallest = 1.0F / (1 << -kLeastPower);
  static constexpr float kLargest = kSmallest * 0x1p32F;

  static __device__ __forceinline__ void Count(const Chunk& chunk) {
#pragma unroll
    for (int pair = 0; pair < Format::kPerChunk / 2; ++pair) {
      const uint32_t bins = BinsOf(HighHalves(chunk, pair));
      // A dot product picks a half and scales it in one step, and on a pipe that is idle here.
      FineHistogram::CountAt(__dp2a_lo(bins, uint32_t{sizeof(uint32_t)}, 0U));
      FineHistogram::CountAt(__dp2a_lo(bins, uint32_t{sizeof(uint32_t) << 8}, 0U));
    }
  }

  static __device__ __forceinline__ void Count(float score) {
    FineHistogram::Add(BinsOf(HighHalves(score, 0)) & 0xFFFF, 1);
  }

  // The bf16 value that a bin stands for: its scores' nearest to 0, within the limits.
  static __device__ float ValueOf(uint32_t bin) {
    const float magnitude = __uint_as_float((kSmallestBits + StepsFromZero(bin)) << 16);
    return bin > kLastStep ? -magnitude : magnitude;
  }

  // From such a value to the next one further from 0.
  static __device__ float StepAt(float value) {
    return __uint_as_float(__float_as_uint(value) & 0x7F800000) * 0x1p-7F;
  }

  // The bins at the limits, for an index below 4.
  static __device__ uint32_t AtLimit(uint32_t i) { return (i + 1) / 2 * (kLastStep + 1) - i % 2; }

  struct Range {
    float low;
    float high;
  };

  static __device__ Range RangeOf(uint32_t bin, bool is_exact = kIsExact) {
    const bool is_negative = bin > kLastStep;
    const uint32_t steps = StepsFromZero(bin);
    const uint32_t bits = (kSmallestBits + steps) << 16;
    const float nearest = __uint_as_float(steps > 0 ? bits : is_negative ? 1 : 0);
    const float farthest =
        steps < kLastStep ? __uint_as_float(is_exact ? bits : bits | 0xFFFF) : rules::kInfinity;
    return is_negative ? Range{-farthest, -nearest} : Range{nearest, farthest};
  }

 private:
  static constexpr uint32_t kLastStep = kFineBins / 2 - 1;
  static constexpr uint32_t kSmallestBits = (127 + kLeastPower) << 7;
  static_assert(kLastStep + 1 == 32 << 7);

  static __device__ uint32_t StepsFromZero(uint32_t bin) {
    return bin > kLastStep ? bin - kLastStep - 1 : kLastStep - bin;
  }

  // Adding 0 turns -0.0 into +0.0.
  static __device__ uint32_t HighHalves(float even, float odd) {
    return __byte_perm(__float_as_uint(even + 0.0F), __float_as_uint(odd + 0.0F), 0x7632);
  }

  static __device__ uint32_t HighHalves(const Chunk& chunk, int pair) {
    if constexpr (kIsExact) {
      return Bf16::AddPairs(chunk.words[pair], 0);
    } else {
      return HighHalves(Format::Score(chunk, 2 * pair), Format::Score(chunk, 2 * pair + 1));
    }
  }

  // Of two scores at once.
  static __device__ uint32_t BinsOf(uint32_t high_halves) {
    constexpr uint32_t kBoth = 0x10001;
    constexpr auto kShift = static_cast<uint16_t>(kLastStep + kSmallestBits - 0x7FFF);
    const uint32_t if_positive =
        __viaddmin_s16x2_relu(~high_halves & (0x7FFF * kBoth), kShift * kBoth, kLastStep * kBoth);
    return if_positive ^ (SignsOfHalves(high_halves) & ((kFineBins - 1) * kBoth));
  }
};

template <typename Format>
using LogitBins = FineBins<Format, kLeastPowerOfLogits>;

}  // namespace logitd::cuda
