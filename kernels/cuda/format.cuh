// The three dtypes, as chunks of 16 bytes.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cuda/std/type_traits>

#include "kernels/api/call.h"
#include "kernels/cuda/intrinsics.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {

struct alignas(16) Chunk {
  uint32_t words[4];
};

__device__ __forceinline__ Chunk ChunkOf(uint32_t word) { return {{word, word, word, word}}; }

struct F32 {
  using Element = uint32_t;
  static constexpr int kChunkBits = 2;
  static constexpr int kPerChunk = 1 << kChunkBits;
  static constexpr uint32_t kMinusInfinity = 0xFF800000U;
  static constexpr uint32_t kSigns = 0x80000000U;

  static __device__ float Score(Element bits) { return __uint_as_float(bits); }
  static __device__ float Score(const Chunk& chunk, int i) { return Score(chunk.words[i]); }
  static __device__ Element BitsOf(float score) { return __float_as_uint(score); }

  static __device__ float HighestOrNan(const Chunk& chunk) {
    return MaxOrNan(MaxOrNan(Score(chunk, 0), Score(chunk, 1)),
                    MaxOrNan(Score(chunk, 2), Score(chunk, 3)));
  }

  // Bit i is whether element i reaches the floor.
  static __device__ uint32_t AtLeast(const Chunk& chunk, float floor) {
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) bits |= Score(chunk, i) >= floor ? 1U << i : 0;
    return bits;
  }

  // Element by element.
  static __device__ void Raise(Chunk& peaks, const Chunk& chunk) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      peaks.words[i] = __float_as_uint(MaxOrNan(Score(peaks, i), Score(chunk, i)));
    }
  }

  // Sets element i to -inf unless bit i of `keep` is set.
  static __device__ void Keep(uint32_t keep, Chunk& chunk) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (((keep >> i) & 1U) == 0) chunk.words[i] = kMinusInfinity;
    }
  }
};

template <bool kIsBf16>
struct Half {
  using Element = uint16_t;
  static constexpr int kChunkBits = 3;
  static constexpr int kPerChunk = 1 << kChunkBits;
  static constexpr uint32_t kMinusInfinity = kIsBf16 ? 0xFF80FF80U : 0xFC00FC00U;
  static constexpr uint32_t kSigns = 0x80008000U;
  static constexpr float kLowest = kIsBf16 ? -0x1.FEp127F : -65504;

  static __device__ float Score(Element bits) { return Unpack(bits, 0); }
  static __device__ float Score(const Chunk& chunk, int i) {
    return Unpack(chunk.words[i / 2], i % 2);
  }
  // Of a score that the format can hold.
  static __device__ Element BitsOf(float score) {
    return kIsBf16 ? static_cast<Element>(__float_as_uint(score) >> 16)
                   : __half_as_ushort(__float2half_rn(score));
  }

  // Two scores in a word, as the least values of the format that reach them.
  static __device__ uint32_t RoundUp(float low, float high) {
    if constexpr (kIsBf16) {
      return rules::BitCast<uint32_t>(Pair(__float2bfloat16_ru(low), __float2bfloat16_ru(high)));
    } else {
      return rules::BitCast<uint32_t>(Pair(__float2half_ru(low), __float2half_ru(high)));
    }
  }

  static __device__ uint32_t MaxPair(uint32_t a, uint32_t b) {
    return rules::BitCast<uint32_t>(__hmax2_nan(rules::BitCast<Pair>(a), rules::BitCast<Pair>(b)));
  }

  static __device__ uint32_t AddPairs(uint32_t a, uint32_t b) {
    return rules::BitCast<uint32_t>(__hadd2(rules::BitCast<Pair>(a), rules::BitCast<Pair>(b)));
  }

  static __device__ float HighestOrNan(uint32_t pair) {
    return MaxOrNan(Unpack(pair, 0), Unpack(pair, 1));
  }
  static __device__ float HighestOrNan(const Chunk& chunk) { return HighestOrNan(Fold(chunk)); }

  // In one word.
  static __device__ uint32_t HighestOfEach(const Chunk& low, const Chunk& high) {
    return MaxPair(__byte_perm(Fold(low), Fold(high), 0x5410),
                   __byte_perm(Fold(low), Fold(high), 0x7632));
  }

  static __device__ uint32_t AtLeast(const Chunk& chunk, float floor) {
    const auto floors = rules::BitCast<Pair>(RoundUp(floor, floor));
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      bits |= __hge2_mask(rules::BitCast<Pair>(chunk.words[i]), floors) & (0x20001U << (2 * i));
    }
    return (bits | (bits >> 16)) & 0xFF;
  }

  static __device__ void Raise(Chunk& peaks, const Chunk& chunk) {
#pragma unroll
    for (int i = 0; i < 4; ++i) peaks.words[i] = MaxPair(peaks.words[i], chunk.words[i]);
  }

  static __device__ void Keep(uint32_t keep, Chunk& chunk) {
    // Leaves bit 2i where it is and copies bit 2i + 1 to 2i + 16.
    const uint32_t spread = (keep & 0xFFU) * 0x8001U;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t kept = ((spread >> (2 * i)) & 0x10001U) * 0xFFFFU;
      chunk.words[i] = (chunk.words[i] & kept) | (kMinusInfinity & ~kept);
    }
  }

 private:
  using Pair = ::cuda::std::conditional_t<kIsBf16, __nv_bfloat162, __half2>;

  static __device__ float Unpack(uint32_t pair, int half) {
    if constexpr (kIsBf16) {
      return __uint_as_float(half == 0 ? pair << 16 : pair & 0xFFFF0000U);
    } else {
      return __half2float(__ushort_as_half(static_cast<uint16_t>(pair >> (16 * half))));
    }
  }

  static __device__ uint32_t Fold(const Chunk& chunk) {
    return MaxPair(MaxPair(chunk.words[0], chunk.words[1]),
                   MaxPair(chunk.words[2], chunk.words[3]));
  }
};

using F16 = Half<false>;
using Bf16 = Half<true>;

// Returns use(Format{}) for a LogitdDtype.
#pragma nv_exec_check_disable
template <typename Use>
__host__ __device__ auto WithFormat(int32_t dtype, Use use) {
  if (dtype == LOGITD_F32) return use(F32{});
  return dtype == LOGITD_F16 ? use(F16{}) : use(Bf16{});
}

}  // namespace logitd::cuda
