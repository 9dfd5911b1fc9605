// The blocks that share a row: a thread-block cluster from Hopper on, and one block before.
//
// Members run the same code, each on its own slice of the row. They take every decision that leads
// to a barrier from values that all of them have been sent. So streams cannot deadlock one another,
// and a row that changes cannot hang the kernel.
#pragma once

#include <cstdint>

#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/tuning.h"

namespace logitd::cuda {

inline constexpr uint32_t kAllLanes = 0xFFFFFFFFU;

__device__ __forceinline__ int Thread() {
  __builtin_assume(threadIdx.x < kThreads);
  return static_cast<int>(threadIdx.x);
}
__device__ __forceinline__ int LaneId() { return Thread() & 31; }
__device__ __forceinline__ int WarpId() { return Thread() >> 5; }

struct Team {
  static __device__ int Index() { return static_cast<int>(blockIdx.x); }

#if __CUDA_ARCH__ >= 900
  static __device__ int Size() { return static_cast<int>(gridDim.y); }
  static __device__ int Rank() { return static_cast<int>(blockIdx.y); }

  // The same variable in a member's shared memory, between two calls of Crew::Sync.
  template <typename T>
  static __device__ T Read(int rank, const T& variable) {
    return *static_cast<const T*>(__cluster_map_shared_rank(&variable, rank));
  }
#else
  static __device__ int Size() { return 1; }
  static __device__ int Rank() { return 0; }

  template <typename T>
  static __device__ T Read(int /*rank*/, const T& variable) {
    return variable;
  }
#endif

  // The member that writes the row's results.
  static __device__ bool IsLeader() { return Rank() == 0; }
};

// Who takes part in a step: the whole team, or this block alone.
struct Crew {
  int size;

  static __device__ Crew OfTeam() { return {Team::Size()}; }
  static __device__ Crew OfBlock() { return {1}; }

  // A barrier that orders the crew's shared memory.
  __device__ void Sync() const {
    __syncthreads();
    if (size > 1) SyncClusterSharedMemory();
  }
};

}  // namespace logitd::cuda
