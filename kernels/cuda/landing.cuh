// Streams a row's chunks through shared memory. Loads that land there hold no registers, so they
// can be started long before they are needed, and stay in flight while the last ones are worked on.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/format.cuh"
#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/workspace.cuh"

namespace logitd::cuda {

// Each thread has kSlots chunks of some part of the workspace that a pass has no other use for.
template <int kSlotCount>
class Landing {
 public:
  static constexpr int kSlots = kSlotCount;

  __device__ explicit Landing(void* memory) : own_(static_cast<Chunk*>(memory) + Thread()) {}

  __device__ void Start(int slot, const uint4* from, bool wanted) const {
    CopyAsync(own_ + slot * kThreads, from, wanted);
  }
  __device__ Chunk& operator[](int slot) const { return own_[slot * kThreads]; }

 private:
  Chunk* own_;
};

__device__ __forceinline__ Landing<4> InList() {
  static_assert(sizeof(Workspace::list) >= 4 * kThreads * sizeof(Chunk));
  return Landing<4>(Shared().list);
}

__device__ __forceinline__ Landing<2> InBins() {
  static_assert(sizeof(Workspace::bins) >= 2 * kThreads * sizeof(Chunk));
  return Landing<2>(Shared().bins);
}

// Goes through this member's slice a tile at a time: a chunk for each slot of each thread.
template <typename Format, typename Slots>
class Tiles {
 public:
  static constexpr int kSlots = Slots::kSlots;
  static constexpr int kChunks = kSlots * kThreads;

  __device__ explicit Tiles(Slots landing) : landing_(landing) {}

  // A chunk that wanted(id) refuses is not read, and comes out as -inf, as do those past the slice.
  template <typename Wanted>
  __device__ __forceinline__ void Start(const Row& row, int32_t tile, Wanted wanted,
                                        uint32_t allowed = ~0U) const {
    const int32_t first_id = tile + Thread();
    const uint4* from = row.chunks + first_id;
    bool is_read[kSlots];
    bool reads_all = true;
#pragma unroll
    for (int i = 0; i < kSlots; ++i) {
      const int32_t id = first_id + i * kThreads;
      is_read[i] = id < row.end && (allowed & (0xFFU << (8 * i))) != 0 && wanted(id);
      reads_all &= is_read[i];
      landing_.Start(i, from + i * kThreads, is_read[i]);
    }
    if (reads_all) return;
    const Chunk nothing = ChunkOf(Format::kMinusInfinity ^ row.overlay.flip);
#pragma unroll
    for (int i = 0; i < kSlots; ++i) {
      if (!is_read[i]) landing_[i] = nothing;
    }
  }

  // Calls use(id, chunks) in whole warps, for the chunks id + i * kThreads. The first tile must
  // have been started. After it, chunks that the mask forbids entirely are not read.
  template <typename Wanted, typename Use>
  __device__ __forceinline__ void ForEach(const Row& row, Wanted wanted, Use use) const {
    const bool is_masked = row.overlay.mask.present;
    uint32_t allowed = ~0U;
    MaskWindow coming;
    if (is_masked) {
      const MaskWindow first = WindowOf(row, row.begin);
      coming = WindowOf(row, row.begin + kChunks);
      allowed = MasksOfChunks(first);
    }
#pragma unroll 1
    for (int32_t tile = row.begin; tile + WarpId() * 32 < row.end; tile += kChunks) {
      WaitForAllCopies();
      Chunk chunks[kSlots];
#pragma unroll
      for (int i = 0; i < kSlots; ++i) chunks[i] = landing_[i];
      const uint32_t allowed_now = allowed;
      if (tile + kChunks < row.end) {
        if (is_masked) {
          allowed = MasksOfChunks(coming);
          coming = WindowOf(row, tile + 2 * kChunks);
        }
        Start(row, tile + kChunks, wanted, allowed);
      }
      ApplyOverlay<Format>(row.overlay, allowed_now, chunks);
      use(tile + Thread(), chunks);
    }
  }

 private:
  // A warp's 32 chunks of one slot take kPerChunk words of the mask. Each lane fetches one word.
  static __device__ MaskWindow WindowOf(const Row& row, int32_t tile) {
    const int slot = (LaneId() >> Format::kChunkBits) % kSlots;
    const int32_t first_token = FirstToken<Format>(row, tile + slot * kThreads + WarpId() * 32);
    return {row.overlay.mask, first_token + 32 * (LaneId() % Format::kPerChunk)};
  }

  // A byte for each slot.
  static __device__ uint32_t MasksOfChunks(const MaskWindow& window) {
    const uint32_t own_word = window.Bits();
    const int first_bit = LaneId() * Format::kPerChunk;
    uint32_t masks = 0;
#pragma unroll
    for (int i = 0; i < kSlots; ++i) {
      const uint32_t word =
          __shfl_sync(kAllLanes, own_word, i * Format::kPerChunk + first_bit / 32);
      masks |= ((word >> (first_bit % 32)) & ((1U << Format::kPerChunk) - 1)) << (8 * i);
    }
    return masks;
  }

  Slots landing_;
};

struct EveryChunk {
  __device__ bool operator()(int32_t /*id*/) const { return true; }
};

// The first read of a row, which needs no more of the overlay than its flip to start.
inline constexpr int kTileSlots = decltype(InList())::kSlots;

template <typename Format>
__device__ __forceinline__ void StartReading(const Row& row) {
  using FirstTiles = Tiles<Format, decltype(InList())>;
  constexpr int kChunksPerLine = 128 / sizeof(Chunk);
  FirstTiles(InList()).Start(row, row.begin, EveryChunk{});
  // With few rows, memory has little else to do, and each tile would wait for it anew.
  if (Team::Size() == 1 || row.end - row.begin <= FirstTiles::kChunks) return;
#pragma unroll
  for (int line = 0; line < kPrefetchedBytes / 128; line += kThreads) {
    const int32_t id = row.begin + FirstTiles::kChunks + (line + Thread()) * kChunksPerLine;
    if (id < row.end) PrefetchToL2(row.chunks + id);
  }
}

// Follows StartReading, and calls use as Tiles::ForEach does.
template <typename Format, typename Use>
__device__ __forceinline__ void ForEachTile(const Row& row, Use use) {
  Tiles<Format, decltype(InList())>(InList()).ForEach(row, EveryChunk{}, use);
}

// Calls visit(id, chunk) in whole warps, for every chunk of this member's slice, wanted or not, and
// for some past its end.
template <typename Format, typename Slots, typename Wanted, typename Visit>
__device__ __forceinline__ void VisitSlice(const Row& row, Slots landing, Wanted wanted,
                                           Visit visit) {
  const Tiles<Format, Slots> tiles(landing);
  tiles.Start(row, row.begin, wanted);
  tiles.ForEach(row, wanted, [&](int32_t first_id, Chunk(&chunks)[Slots::kSlots]) {
#pragma unroll
    for (int i = 0; i < Slots::kSlots; ++i) {
      visit(first_id + i * kThreads, chunks[i]);
    }
  });
}

}  // namespace logitd::cuda
