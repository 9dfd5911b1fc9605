// Loads that land in shared memory hold no registers, so they can be started long before they are
// needed, and stay in flight while the last ones are worked on.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/format.cuh"
#include "kernels/cuda/intrinsics.cuh"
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

}  // namespace logitd::cuda
