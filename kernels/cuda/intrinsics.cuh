// The few instructions that CUDA C++ has no function for.
#pragma once

#include <cstdint>

namespace logitd::cuda {

// Within 2 ulp, with results below 2^-126 flushed to 0.
__device__ __forceinline__ float RoughExp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// Of a normal number: within 2^-22 near 1, and 2 ulp elsewhere.
__device__ __forceinline__ float RoughLog2(float x) {
  float y;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// A positive NaN if either is NaN.
__device__ __forceinline__ float MaxOrNan(float a, float b) {
  float y;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b));
  return y;
}

// Predicated, where the compiler would branch and so keep several loads from overlapping.
__device__ __forceinline__ uint32_t LoadOrZero(const int32_t* address, bool exists) {
  uint32_t word = 0;
  asm("{ .reg .pred p; setp.ne.s32 p, %2, 0; @p ld.global.nc.u32 %0, [%1]; }"
      : "+r"(word)
      : "l"(__cvta_generic_to_global(address)), "r"(static_cast<int>(exists)));
  return word;
}

__device__ __forceinline__ void PrefetchToL2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

// Starts to copy 16 bytes from global to shared memory, if `wanted`.
__device__ __forceinline__ void CopyAsync(void* to, const void* from, bool wanted) {
  asm volatile(
      "{ .reg .pred p; setp.ne.s32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }" ::"r"(
          static_cast<uint32_t>(__cvta_generic_to_shared(to))),
      "l"(__cvta_generic_to_global(from)), "r"(static_cast<int>(wanted))
      : "memory");
}

__device__ __forceinline__ void EndCopyGroup() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int kStillInFlight>
__device__ __forceinline__ void WaitForCopyGroups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kStillInFlight) : "memory");
}

__device__ __forceinline__ void WaitForAllCopies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

#if __CUDA_ARCH__ >= 900
// A full cluster barrier also waits for all global memory traffic, which takes a microsecond.
__device__ __forceinline__ void SyncClusterSharedMemory() {
  asm volatile(
      "fence.release.sync_restrict::shared::cta.cluster;"
      "barrier.cluster.arrive.relaxed.aligned;"
      "barrier.cluster.wait.aligned;" ::
          : "memory");
}
#endif

// At least the number there are.
__device__ __forceinline__ uint32_t MultiprocessorCount() {
  uint32_t count;
  asm("mov.u32 %0, %%nsmid;" : "=r"(count));
  return count;
}

// Lets the next kernel begin now, rather than when this one's blocks have exited.
__device__ __forceinline__ void AdmitKernelBehind() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// Until the kernel ahead in the stream has ended, and its writes can be seen.
__device__ __forceinline__ void WaitForKernelAhead() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

__device__ __forceinline__ void* DynamicSharedMemory() {
  extern __shared__ uint4 dynamic_shared_memory[];
  return dynamic_shared_memory;
}

}  // namespace logitd::cuda
