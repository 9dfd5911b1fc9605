// The first read of a member's slice, a tile at a time.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/format.cuh"
#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/landing.cuh"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/workspace.cuh"

namespace logitd::cuda {

// A tile has a chunk for each slot of each thread.
inline constexpr int kTileSlots = decltype(InList())::kSlots;
inline constexpr int kTileChunks = kTileSlots * kThreads;

__device__ __forceinline__ int32_t OwnChunk(const Row& row, int tile, int slot = 0) {
  return row.begin + tile * kTileChunks + slot * kThreads + Thread();
}

// Byte i of `allowed` is the mask of slot i. A chunk that it forbids entirely is not read, and
// comes out as -inf, as do those past the slice.
template <typename Format>
__device__ __forceinline__ void StartTile(const Row& row, int32_t tile, uint32_t allowed) {
  const int32_t first_id = tile + Thread();
  const uint4* from = row.chunks + first_id;
  if (allowed == ~0U && first_id + (kTileSlots - 1) * kThreads < row.end) [[likely]] {
#pragma unroll
    for (int i = 0; i < kTileSlots; ++i) InList().Start(i, from + i * kThreads, true);
    return;
  }
  const Chunk nothing = ChunkOf(Format::kMinusInfinity ^ row.overlay.flip);
#pragma unroll
  for (int i = 0; i < kTileSlots; ++i) {
    const bool is_read = first_id + i * kThreads < row.end && (allowed & (0xFFU << (8 * i))) != 0;
    InList().Start(i, from + i * kThreads, is_read);
    if (!is_read) InList()[i] = nothing;
  }
}

// A warp's 32 chunks of one slot take kPerChunk words of the mask. Each lane fetches one word.
template <typename Format>
__device__ __forceinline__ MaskWindow WindowOfTile(const Row& row, int32_t tile) {
  const int slot = (LaneId() >> Format::kChunkBits) % kTileSlots;
  const int32_t first_token = FirstToken<Format>(row, tile + slot * kThreads + WarpId() * 32);
  return {row.overlay.mask, first_token + 32 * (LaneId() % Format::kPerChunk)};
}

// A byte for each slot.
template <typename Format>
__device__ __forceinline__ uint32_t MasksOfSlots(const MaskWindow& window) {
  const uint32_t own_word = window.Bits();
  const int first_bit = LaneId() * Format::kPerChunk;
  uint32_t masks = 0;
#pragma unroll
  for (int i = 0; i < kTileSlots; ++i) {
    const uint32_t word = __shfl_sync(kAllLanes, own_word, i * Format::kPerChunk + first_bit / 32);
    masks |= ((word >> (first_bit % 32)) & ((1U << Format::kPerChunk) - 1)) << (8 * i);
  }
  return masks;
}

// With at most one block a multiprocessor, memory would otherwise be idle at times. With more,
// further requests only slow it.
__device__ __forceinline__ void PrefetchTile(const Row& row, int32_t tile) {
  constexpr int kChunksPerLine = 128 / sizeof(Chunk);
  static_assert(kTileChunks * 2 == kThreads * kChunksPerLine);
  const int32_t id = tile + Thread() / 2 * kChunksPerLine;
  if (Thread() % 2 == 0 && id < row.end && gridDim.x * Team::Size() <= MultiprocessorCount())
    PrefetchToL2(row.chunks + id);
}

// Needs no more of the overlay than its flip.
template <typename Format>
__device__ __forceinline__ void StartReading(const Row& row) {
  StartTile<Format>(row, row.begin, ~0U);
  if (row.end - row.begin > kTileChunks) PrefetchTile(row, row.begin + kTileChunks);
}

// Those of a slice's first two tiles. Constructing it only starts the loads.
template <typename Format>
struct FirstMasks {
  MaskWindow of_tile[2];

  __device__ __forceinline__ explicit FirstMasks(const Row& row) {
    if (!row.overlay.mask.present) return;
    of_tile[0] = WindowOfTile<Format>(row, row.begin);
    of_tile[1] = WindowOfTile<Format>(row, row.begin + kTileChunks);
  }
};

// Follows StartReading. Calls use(index, chunks) in whole warps, for each tile of this member's
// slice. The last one's chunks may lie past its end.
template <typename Format, typename Use>
__device__ __forceinline__ void ForEachTile(const Row& row, const FirstMasks<Format>& masks,
                                            Use use) {
  const bool is_masked = row.overlay.mask.present;
  uint32_t allowed = is_masked ? MasksOfSlots<Format>(masks.of_tile[0]) : ~0U;
  MaskWindow coming = masks.of_tile[1];
#pragma unroll 1
  for (int32_t tile = row.begin; tile + WarpId() * 32 < row.end; tile += kTileChunks) {
    WaitForAllCopies();
    Chunk chunks[kTileSlots];
#pragma unroll
    for (int i = 0; i < kTileSlots; ++i) chunks[i] = InList()[i];
    const uint32_t allowed_now = allowed;
    if (tile + kTileChunks < row.end) {
      if (is_masked) {
        allowed = MasksOfSlots<Format>(coming);
        coming = WindowOfTile<Format>(row, tile + 2 * kTileChunks);
      }
      StartTile<Format>(row, tile + kTileChunks, allowed);
      if (!is_masked) PrefetchTile(row, tile + 2 * kTileChunks);
    }
    ApplyOverlay<Format>(row.overlay, allowed_now, chunks);
    use(static_cast<int>(static_cast<uint32_t>(tile - row.begin) / kTileChunks), chunks);
  }
}

template <typename Format, typename Use>
__device__ __forceinline__ void ForEachTile(const Row& row, Use use) {
  ForEachTile(row, FirstMasks<Format>(row), use);
}

}  // namespace logitd::cuda
