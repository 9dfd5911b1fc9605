// A summary is an upper bound on the scores of a chunk, in bf16. In a long slice it spans a power
// of two of one thread's chunks, so that no two threads write the same one.
#pragma once

#include <cuda_bf16.h>

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/format.cuh"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/workspace.cuh"

namespace logitd::cuda {

// Those of this member's slice. They are read eight at a time, and an octet's chunks are
// neighbours.
class Summaries {
 public:
  static constexpr int kPerOctet = Bf16::kPerChunk;

  __device__ explicit Summaries(const Row& row)
      : begin_(row.begin),
        chunks_(row.end - row.begin),
        span_bits_(BitWidth(max(chunks_ - 1, 0) / uint32_t{kMaxSummaries})) {}

  // log2 of the chunks under one summary.
  __device__ int span_bits() const { return span_bits_; }

  __device__ int32_t Octets() const {
    const uint32_t whole = chunks_ >> span_bits_ & ~kThreadMask;
    const uint32_t rest = min(chunks_ - (whole << span_bits_), uint32_t{kThreads});
    return static_cast<int32_t>((whole + rest + kPerOctet - 1) / kPerOctet);
  }

  __device__ int32_t IndexOf(int32_t chunk) const {
    const auto offset = static_cast<uint32_t>(chunk - begin_);
    return static_cast<int32_t>((offset >> span_bits_ & ~kThreadMask) | (offset & kThreadMask));
  }

  // `which` counts modulo the span. The chunk may lie past the slice.
  __device__ int32_t ChunkUnder(uint32_t index, uint32_t which) const {
    const uint32_t first = ((index & ~kThreadMask) << span_bits_) | (index & kThreadMask);
    return begin_ + static_cast<int32_t>(first + (which & ((1U << span_bits_) - 1)) * kThreads);
  }

  __device__ float Of(int32_t chunk) const {
    return Bf16::Score(Shared().summaries[IndexOf(chunk)]);
  }

  // That of the chunk which this thread read after `slot` others.
  __device__ float OfOwn(int slot) const {
    return Bf16::Score(Shared().summaries[(slot >> span_bits_) * kThreads + Thread()]);
  }

  static __device__ Chunk Octet(int32_t octet) {
    return reinterpret_cast<const Chunk*>(Shared().summaries)[octet];
  }

  // A bit for each summary of an octet.
  static __device__ uint32_t Reaching(int32_t octet, float floor) {
    const Chunk packed = Octet(octet);
    const __nv_bfloat162 floors = __bfloat162bfloat162(__float2bfloat16_ru(floor));
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      bits |= __hge2_mask(rules::BitCast<__nv_bfloat162>(packed.words[i]), floors) &
              (0x20001U << (2 * i));
    }
    return (bits | (bits >> 16)) & 0xFF;
  }

 private:
  static constexpr uint32_t kThreadMask = kThreads - 1;

  int32_t begin_;
  int32_t chunks_;
  int span_bits_;
};

// Writes first + i for each bit i of an octet's.
__device__ __forceinline__ void ListBits(uint32_t bits, int32_t first, uint16_t* to) {
#pragma unroll
  for (int i = 0; i < Summaries::kPerOctet; ++i) {
    if ((bits & (1U << i)) != 0) *to++ = static_cast<uint16_t>(first + i);
  }
}

// Takes a thread's chunks in the order of the first read.
template <typename Format>
class Summarizer {
 public:
  __device__ explicit Summarizer(const Row& row) : span_bits_(Summaries(row).span_bits()) {}

  // Returns their highest score, or NaN.
  template <int N>
  __device__ __forceinline__ float Add(const Chunk (&chunks)[N]) {
    float highest[N];
#pragma unroll
    for (int i = 0; i < N; ++i) highest[i] = Format::HighestOrNan(chunks[i]);
    uint16_t* own = Shared().summaries + Thread();
    if (span_bits_ == 0) {
#pragma unroll
      for (int i = 0; i < N; ++i) own[(seen_ + i) * kThreads] = RoundUp(highest[i]);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const bool is_first = ((seen_ + i) & ((1 << span_bits_) - 1)) == 0;
        of_span_ = is_first ? highest[i] : MaxOrNan(of_span_, highest[i]);
        own[((seen_ + i) >> span_bits_) * kThreads] = RoundUp(of_span_);
      }
    }
    seen_ += N;
#pragma unroll
    for (int i = 1; i < N; ++i) highest[0] = MaxOrNan(highest[0], highest[i]);
    return highest[0];
  }

 private:
  static __device__ uint16_t RoundUp(float score) {
    if constexpr (::cuda::std::is_same_v<Format, Bf16>) {
      return Bf16::BitsOf(score);
    } else {
      return __bfloat16_as_ushort(__float2bfloat16_ru(score));
    }
  }

  int span_bits_;
  int seen_ = 0;
  float of_span_ = 0;
};

}  // namespace logitd::cuda
