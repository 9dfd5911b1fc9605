// A group's lift is the most that a draw's noise adds to any of its scores, in bf16. Those of a
// heat lie as its summaries do, a tile's side by side, and after each slot's comes the next one's
// first.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/format.cuh"
#include "kernels/cuda/keys.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/noise.h"

namespace logitd::cuda {

// The token that has its group's least E.
struct Lucky {
  int32_t token = INT32_MAX;
  float boost = 0;
};

// A heat starts at chunk `first`, and its groups count from that one's.
template <typename Format>
class Lifts {
 public:
  // With the pair that the last chunk, or the row's tail, may reach into.
  static __device__ int32_t PairsOf(int32_t chunks) {
    return (chunks + 1) / (2 * kChunksPerGroup) + 1;
  }

  // Sets the lifts of a pair of groups.
  static __device__ __forceinline__ Values<Lucky, 2> Roll(const rules::Noise& noise, float unit,
                                                          uint32_t first, uint32_t pair) {
    const uint32_t pair_of_row = first / (2 * kChunksPerGroup) + pair;
    const rules::Noise::Pair bits = noise.GroupPair(pair_of_row);
    const auto lucky_of = [&](int odd, Least least) {
      const auto group = static_cast<int32_t>(2 * pair_of_row + odd);
      return Lucky{group * rules::kGroupSize + least.position, least.Boost()};
    };
    const Lucky even = lucky_of(0, Least::Of(bits.even));
    const Lucky odd = lucky_of(1, Least::Of(bits.odd));

    const uint32_t lifts = Bf16::RoundUp(even.boost * unit, odd.boost * unit);
    const uint32_t slot = 2 * pair / kPerSlot;
    const uint32_t column = 2 * pair % kPerSlot;
    At(slot, column) = lifts;
    At(slot, column + 1) = lifts >> 16;
    if (column == 0 && slot > 0) At(slot - 1, kPerSlot) = lifts;
    return {{even, odd}};
  }

  static __device__ float Of(uint32_t first, uint32_t token) {
    const uint32_t group = token / rules::kGroupSize - first / kChunksPerGroup;
    return Bf16::Score(At(group / kPerSlot, group % kPerSlot));
  }

  // Of this thread's chunks in a tile. After a head, a chunk may lie in two groups.
  static __device__ uint2 OfOwnChunks(uint32_t head, int tile) {
    const uint32_t token = head + Thread() * Format::kPerChunk;
    const uint2 own = OfTile(tile)[token / rules::kGroupSize];
    const uint2 next = OfTile(tile)[(token + Format::kPerChunk - 1) / rules::kGroupSize];
    return {Bf16::MaxPair(own.x, next.x), Bf16::MaxPair(own.y, next.y)};
  }

 private:
  static constexpr int kChunksPerGroup = rules::kGroupSize / Format::kPerChunk;
  static constexpr int kPerSlot = kThreads / kChunksPerGroup;
  static_assert((kHeatChunks / kTileChunks * (kPerSlot + 1) + 2) * sizeof(uint2) <=
                sizeof(Workspace::contest.lifts));

  static __device__ uint2* OfTile(int tile) {
    return Shared().contest.lifts + tile * (kPerSlot + 1);
  }

  static __device__ uint16_t& At(uint32_t slot, uint32_t column) {
    return reinterpret_cast<uint16_t*>(OfTile(slot / kTileSlots) + column)[slot % kTileSlots];
  }
};

}  // namespace logitd::cuda
