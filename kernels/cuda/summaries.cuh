// A summary is an upper bound on the scores of a chunk, in bf16. A thread keeps those of the chunks
// that it read, its slots, and goes back to them itself. Past kSummariesPerThread they wrap round,
// and each bounds several chunks.
#pragma once

#include <cuda_bf16.h>

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/format.cuh"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/cuda/workspace.cuh"

namespace logitd::cuda {

// Of this member's slice.
class Summaries {
 public:
  // Takes this thread's tiles in order, and returns the highest score of one, or NaN.
  template <typename Format>
  static __device__ __forceinline__ float Add(int tile, const Chunk (&chunks)[kTileSlots]) {
    uint2 bounds;
    float highest;
    if constexpr (::cuda::std::is_same_v<Format, Bf16>) {
      bounds = {Bf16::HighestOfEach(chunks[0], chunks[1]),
                Bf16::HighestOfEach(chunks[2], chunks[3])};
      highest = Bf16::HighestOrNan(Bf16::MaxPair(bounds.x, bounds.y));
    } else {
      float of[kTileSlots];
#pragma unroll
      for (int i = 0; i < kTileSlots; ++i) of[i] = Format::HighestOrNan(chunks[i]);
      bounds = {Bf16::RoundUp(of[0], of[1]), Bf16::RoundUp(of[2], of[3])};
      highest = MaxOrNan(MaxOrNan(of[0], of[1]), MaxOrNan(of[2], of[3]));
    }
    uint2& own = Own(tile);
    if (tile >= kTiles) bounds = {Bf16::MaxPair(bounds.x, own.x), Bf16::MaxPair(bounds.y, own.y)};
    own = bounds;
    return highest;
  }

  static __device__ uint2 Packed(int tile) { return Own(tile); }

  static __device__ Values<float, kTileSlots> OfTile(int tile) {
    const uint2 own = Own(tile);
    const Chunk packed{{own.x, own.y}};
    return {{Bf16::Score(packed, 0), Bf16::Score(packed, 1), Bf16::Score(packed, 2),
             Bf16::Score(packed, 3)}};
  }

  // Of any thread's chunk, after a barrier.
  static __device__ float Of(const Row& row, int32_t chunk) {
    const auto offset = static_cast<uint32_t>(chunk - row.begin);
    const uint2& of_tile = Shared().summaries[offset / kTileChunks % kTiles][offset % kThreads];
    return Bf16::Score(reinterpret_cast<const uint16_t*>(&of_tile)[offset / kThreads % kTileSlots]);
  }

  // A bit for each of this thread's slots of any stretch, whether they exist or not.
  static __device__ __forceinline__ uint32_t Reaching(float floor) {
    uint32_t bits = 0;
#pragma unroll
    for (int tile = 0; tile < kTiles; tile += 2) {
      const uint2 low = Own(tile);
      const uint2 high = Own(tile + 1);
      bits |= Bf16::AtLeast({{low.x, low.y, high.x, high.y}}, floor) << (tile * kTileSlots);
    }
    static_assert(kSummariesPerThread == 16);
    return bits * 0x10001;
  }

 private:
  static constexpr uint32_t kTiles = kSummariesPerThread / kTileSlots;
  static_assert(kTileSlots == 4);

  static __device__ uint2& Own(int tile) { return Shared().summaries[tile % kTiles][Thread()]; }
};

// A bit for each slot that this thread has in the stretch from a chunk on.
__device__ __forceinline__ uint32_t OwnSlots(const Row& row, int32_t first) {
  return TurnsBelow(row.end - first - Thread());
}

// Narrows some slots of a stretch to those for which test(slot, summary) holds.
template <typename Test>
__device__ __forceinline__ uint32_t SlotsWhere(uint32_t slots, Test test) {
  return BitsWhere<kTileSlots>(slots, [&](int first) {
    return Choose(first, Summaries::OfTile(first / kTileSlots).of, test);
  });
}

}  // namespace logitd::cuda
