// A summary is an upper bound on the scores of a chunk, in bf16. A thread keeps those of the chunks
// that it read, its slots, and goes back to them itself. In a long slice, neighbouring tiles share
// their summaries, except for the first tile, where the likely tokens are.
#pragma once

#include <cuda_bf16.h>

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/format.cuh"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/cuda/workspace.cuh"

namespace logitd::cuda {

// A bit for each slot that this thread has in the stretch from a chunk on.
__device__ __forceinline__ uint32_t OwnSlots(const Row& row, int32_t first) {
  return TurnsBelow(row.end - first - Thread());
}

// Of this member's slice.
class Summaries {
 public:
  __device__ explicit Summaries(const Row& row) : row_(row) {
    const auto tiles = static_cast<uint32_t>(row.end - row.begin + kTileChunks - 1) / kTileChunks;
    if (tiles > kRoom) {
      step_ = static_cast<uint32_t>(__fdividef((kRoom - 1) * kOne, static_cast<float>(tiles - 1)));
    }
  }

  // Takes this thread's tiles in order, and returns the highest score of one, or NaN.
  template <typename Format>
  __device__ __forceinline__ float Add(int tile, const Chunk (&chunks)[kTileSlots]) const {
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
    uint2& own = Packed(tile);
    if (tile > 0 && PlaceOf(tile) % kOne >= step_) {
      bounds = {Bf16::MaxPair(bounds.x, own.x), Bf16::MaxPair(bounds.y, own.y)};
    }
    own = bounds;
    return highest;
  }

  // Those of other threads may be read after a barrier.
  __device__ uint2& Packed(int tile, int thread = Thread()) const {
    return Shared().summaries[PlaceOf(tile) / kOne % kRoom][thread];
  }

  __device__ Values<float, kTileSlots> OfTile(int tile) const {
    const uint2 own = Packed(tile);
    const Chunk packed{{own.x, own.y}};
    return {{Bf16::Score(packed, 0), Bf16::Score(packed, 1), Bf16::Score(packed, 2),
             Bf16::Score(packed, 3)}};
  }

  __device__ float Of(int32_t chunk) const {
    const auto offset = static_cast<uint32_t>(chunk - row_.begin);
    const uint2& of_tile = Packed(offset / kTileChunks, offset % kThreads);
    return Bf16::Score(reinterpret_cast<const uint16_t*>(&of_tile)[offset / kThreads % kTileSlots]);
  }

  // Narrows some of this thread's slots in the stretch from a chunk on, to those whose summary
  // reaches the floor after adjust(tile of the stretch, summaries).
  template <typename Adjust>
  __device__ __forceinline__ uint32_t Reaching(int32_t first, uint32_t slots, float floor,
                                               Adjust adjust) const {
    const int first_tile = static_cast<uint32_t>(first - row_.begin) / kTileChunks;
    return BitsWhere<2 * kTileSlots>(slots, [&](uint32_t slot) {
      const int tile = slot / kTileSlots;
      const uint2 low = adjust(tile, Packed(first_tile + tile));
      const uint2 high = adjust(tile + 1, Packed(first_tile + tile + 1));
      return Bf16::AtLeast({{low.x, low.y, high.x, high.y}}, floor);
    });
  }

  __device__ __forceinline__ uint32_t Reaching(int32_t first, float floor) const {
    return Reaching(first, OwnSlots(row_, first), floor,
                    [](int /*tile*/, uint2 summaries) { return summaries; });
  }

 private:
  static constexpr uint32_t kRoom = kSummariesPerThread / kTileSlots;
  static constexpr uint32_t kOne = 1 << 16;
  static_assert(kTileSlots == 4);

  // In units of kOne.
  __device__ uint32_t PlaceOf(int tile) const { return kOne + (tile - 1) * step_; }

  const Row& row_;
  uint32_t step_ = kOne;
};

}  // namespace logitd::cuda
