// The few instructions that CUDA C++ has no function for.
#pragma once

#include <cstdint>
#include <cstring>

namespace logitd::cuda {

__device__ __forceinline__ int BitWidth(uint32_t x) { return 32 - __clz(static_cast<int>(x)); }

// Clears the highest bit, and returns its index: -1 if there is none.
__device__ __forceinline__ int TakeBit(uint32_t& bits) {
  int index;
  asm("{ .reg .b32 below; bfind.u32 %0, %1; bmsk.clamp.b32 below, 0, %0; and.b32 %1, %1, below; }"
      : "=r"(index), "+r"(bits));
  return index;
}

// Later loads stay where they are, rather than hold registers all through their loop.
__device__ __forceinline__ void KeepInLoop() { asm volatile("" ::: "memory"); }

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

// Each half is all ones or all zeros, as its sign bit is.
__device__ __forceinline__ uint32_t SignsOfHalves(uint32_t pair) {
  uint32_t signs;
  asm("prmt.b32 %0, %1, 0, 0xBB99;" : "=r"(signs) : "r"(pair));
  return signs;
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

__device__ __forceinline__ uint32_t SharedAddress(const void* variable) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(variable));
}

// As atomicAdd, for a count below 16. Where it can see that all lanes add to one place, the
// compiler first scans the warp, which takes several times as long as the conflicts that it saves.
__device__ __forceinline__ int32_t ClaimPlaces(int32_t* counter, int32_t count) {
  return atomicAdd(counter + (count >> 4), count);
}

// Starts to copy 16 bytes from global to shared memory, if `wanted`.
__device__ __forceinline__ void CopyAsync(void* to, const void* from, bool wanted) {
  asm volatile(
      "{ .reg .pred p; setp.ne.s32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }" ::"r"(
          SharedAddress(to)),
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

// Before Hopper a block has no others to talk to, and nothing below is reached.
#if __CUDA_ARCH__ >= 900
#define LOGITD_IN_CLUSTER(...) asm volatile(__VA_ARGS__)
#else
#define LOGITD_IN_CLUSTER(...) __trap()
#endif

__device__ __forceinline__ void ArriveInCluster() {
  LOGITD_IN_CLUSTER("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

__device__ __forceinline__ void WaitInCluster() {
  LOGITD_IN_CLUSTER("barrier.cluster.wait.aligned;" ::: "memory");
}

// A full cluster barrier also waits for all global memory traffic, which takes a microsecond.
__device__ __forceinline__ void SyncClusterSharedMemory() {
  LOGITD_IN_CLUSTER("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  ArriveInCluster();
  WaitInCluster();
}

// A phase of a counter ends when ExpectBytes has been called once and those bytes have come.
__device__ __forceinline__ void OpenByteCounter(uint64_t* counter) {
  LOGITD_IN_CLUSTER(
      "mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(
          SharedAddress(counter))
      : "memory");
}

__device__ __forceinline__ void ExpectBytes(uint64_t* counter, uint32_t bytes) {
  LOGITD_IN_CLUSTER(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(SharedAddress(counter)),
      "r"(bytes)
      : "memory");
}

__device__ __forceinline__ void WaitForBytes(uint64_t* counter, uint32_t phase) {
  LOGITD_IN_CLUSTER(
      "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; "
      "}" ::"r"(SharedAddress(counter)),
      "r"(phase)
      : "memory");
}

// Writes 4, 8 or 16 bytes to the same place, and counts them at the same counter, in another block.
template <typename T>
__device__ __forceinline__ void SendBytes(int rank, T* to, const T& value, uint64_t* counter) {
#define LOGITD_SEND(shape, words)                                                       \
  LOGITD_IN_CLUSTER(                                                                    \
      "{ .reg .b32 a, c; mapa.shared::cluster.u32 a, %0, %2;"                           \
      "mapa.shared::cluster.u32 c, %1, %2;"                                             \
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes" shape " [a], " words \
      ", [c]; }" ::"r"(SharedAddress(to)),                                              \
      "r"(SharedAddress(counter)), "r"(rank), "r"(bits[0]), "r"(bits[1]), "r"(bits[2]), \
      "r"(bits[3])                                                                      \
      : "memory")
  uint32_t bits[4] = {};
  memcpy(bits, &value, sizeof(T));
  if constexpr (sizeof(T) == 4) LOGITD_SEND(".b32", "%3");
  if constexpr (sizeof(T) == 8) LOGITD_SEND(".v2.b32", "{%3, %4}");
  if constexpr (sizeof(T) == 16) LOGITD_SEND(".v4.b32", "{%3, %4, %5, %6}");
#undef LOGITD_SEND
}

#undef LOGITD_IN_CLUSTER

// At least the number there are.
__device__ __forceinline__ uint32_t MultiprocessorCount() {
  uint32_t count;
  asm volatile("mov.u32 %0, %%nsmid;" : "=r"(count));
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
  extern __shared__ __align__(128) uint4 dynamic_shared_memory[];
  return dynamic_shared_memory;
}

__device__ __forceinline__ uint32_t DynamicSharedBytes() {
  uint32_t bytes;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
  return bytes;
}

}  // namespace logitd::cuda
