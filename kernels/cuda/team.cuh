// The blocks that share a row: a thread-block cluster from Hopper on, and one block before.
//
// Members run the same code, each on its own slice of the row. They read one another's shared
// memory, and take every decision that leads to a barrier from values that all of them have read
// there. So streams cannot deadlock one another, and a row that changes cannot hang the kernel.
#pragma once

#include "kernels/cuda/intrinsics.cuh"

namespace logitd::cuda {

struct Team {
#if __CUDA_ARCH__ >= 900
  static __device__ int Size() { return static_cast<int>(__clusterSizeInBlocks()); }
  static __device__ int Rank() { return static_cast<int>(__clusterRelativeBlockRank()); }
  static __device__ int Index() { return static_cast<int>(blockIdx.x) >> (31 - __clz(Size())); }

  // The same variable in a member's shared memory.
  template <typename T>
  static __device__ T* Locate(int rank, T* variable) {
    return static_cast<T*>(__cluster_map_shared_rank(variable, rank));
  }
#else
  static __device__ int Size() { return 1; }
  static __device__ int Rank() { return 0; }
  static __device__ int Index() { return static_cast<int>(blockIdx.x); }

  template <typename T>
  static __device__ T* Locate(int /*rank*/, T* variable) {
    return variable;
  }
#endif

  template <typename T>
  static __device__ T Read(int rank, const T& variable) {
    return *Locate(rank, &variable);
  }

  // The member that writes the row's results.
  static __device__ bool IsLeader() { return Rank() == 0; }
};

// Who takes part in a step: the whole team, or this block alone.
struct Crew {
  int size;

  static __device__ Crew OfTeam() { return {Team::Size()}; }
  static __device__ Crew OfBlock() { return {1}; }

  // A barrier that orders the crew's shared memory. A member may exit only after one that follows
  // the others' last read of its memory.
  __device__ void Sync() const {
    __syncthreads();
#if __CUDA_ARCH__ >= 900
    if (size > 1) SyncClusterSharedMemory();
#endif
  }

  // A slower barrier that orders writes to other members' memory too.
  __device__ void SyncWrites() const {
    __syncthreads();
#if __CUDA_ARCH__ >= 900
    if (size == 1) return;
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
#endif
  }

  template <typename T>
  __device__ T* Locate(int rank, T* variable) const {
    return size > 1 ? Team::Locate(rank, variable) : variable;
  }

  template <typename T>
  __device__ T Read(int rank, const T& variable) const {
    return size > 1 ? Team::Read(rank, variable) : variable;
  }
};

}  // namespace logitd::cuda
