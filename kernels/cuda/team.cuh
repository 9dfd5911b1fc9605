// The blocks that share a row: a thread-block cluster from Hopper on, and one block before.
//
// Members meet only at hardware barriers, whose count never depends on the logits. So streams
// cannot deadlock one another, and a row that changes under the kernel cannot hang it.
#pragma once

namespace logitd::cuda {

struct Team {
#if __CUDA_ARCH__ >= 900
  static __device__ int Size() { return static_cast<int>(__clusterSizeInBlocks()); }
  static __device__ int Rank() { return static_cast<int>(__clusterRelativeBlockRank()); }
  static __device__ int Index() { return static_cast<int>(__clusterIdx().x); }

  // Announces that this block runs, which its shared memory must before another touches it.
  static __device__ void CheckIn() {
    if (Size() > 1) __cluster_barrier_arrive_relaxed();
  }

  // Publishes this thread's writes to whoever then waits.
  static __device__ void Arrive() {
    if (Size() > 1) __cluster_barrier_arrive();
  }

  // Until every thread of the team has checked in or arrived.
  static __device__ void Wait() {
    if (Size() > 1) __cluster_barrier_wait();
  }

  // The same variable in another member's shared memory.
  template <typename T>
  static __device__ T* In(int rank, T* variable) {
    return Size() > 1 ? static_cast<T*>(__cluster_map_shared_rank(variable, rank)) : variable;
  }
#else
  static __device__ int Size() { return 1; }
  static __device__ int Rank() { return 0; }
  static __device__ int Index() { return static_cast<int>(blockIdx.x); }
  static __device__ void CheckIn() {}
  static __device__ void Arrive() {}
  static __device__ void Wait() {}

  template <typename T>
  static __device__ T* In(int /*rank*/, T* variable) {
    return variable;
  }
#endif

  static __device__ bool IsLeader() { return Rank() == 0; }
};

}  // namespace logitd::cuda
