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

  __device__ explicit Tiles(Slots landing) : landing_(landing) {}

  // A chunk that wanted(id) refuses is not read, and comes out as -inf, as do those past the slice.
  template <typename Wanted>
  __device__ __forceinline__ void Start(const Row& row, int32_t tile, Wanted wanted) const {
#pragma unroll
    for (int i = 0; i < kSlots; ++i) {
      const int32_t id = tile + i * kThreads + Thread();
      const bool is_read = id < row.end && wanted(id);
      landing_.Start(i, row.chunks + id, is_read);
      if (!is_read) landing_[i] = ChunkOf(Format::kMinusInfinity ^ row.overlay.flip);
    }
  }

  // Calls use(id, chunks) in whole warps, for the chunks id + i * kThreads. The first tile must
  // have been started.
  template <typename Wanted, typename Use>
  __device__ __forceinline__ void ForEach(const Row& row, Wanted wanted, Use use) const {
#pragma unroll 1
    for (int32_t tile = row.begin; tile + WarpId() * 32 < row.end; tile += kSlots * kThreads) {
      uint32_t allowed[kSlots] = {};
      if (row.overlay.mask.present) {
#pragma unroll
        for (int i = 0; i < kSlots; ++i) {
          allowed[i] = MaskOfChunk<Format>(row, tile + i * kThreads + Thread());
        }
      }
      WaitForAllCopies();
      Chunk chunks[kSlots];
#pragma unroll
      for (int i = 0; i < kSlots; ++i) chunks[i] = landing_[i];
      if (tile + kSlots * kThreads < row.end) Start(row, tile + kSlots * kThreads, wanted);
      ApplyOverlay<Format>(row.overlay, allowed, chunks);
      use(tile + Thread(), chunks);
    }
  }

 private:
  Slots landing_;
};

struct EveryChunk {
  __device__ bool operator()(int32_t /*id*/) const { return true; }
};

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
