// Reductions and scans whose result every thread gets. Each is also a barrier of its block or warp.
#pragma once

#include <cstdint>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cuda/functional>

#include "kernels/cuda/tuning.h"
#include "kernels/rules/number.h"

namespace logitd::cuda {

inline constexpr uint32_t kAllLanes = 0xFFFFFFFFU;

__device__ __forceinline__ int Thread() {
  __builtin_assume(threadIdx.x < kThreads);
  return static_cast<int>(threadIdx.x);
}
__device__ __forceinline__ int LaneId() { return Thread() & 31; }
__device__ __forceinline__ int WarpId() { return Thread() >> 5; }

// Shares out [0, count). Counts are small, where an unrolled loop costs more than it saves.
template <typename Index, typename Use>
__device__ __forceinline__ void ForThreads(Index count, Use use) {
#pragma unroll 1
  for (Index i = Thread(); i < count; i += kThreads) use(i);
}

using Add = ::cuda::std::plus<>;
using Highest = ::cuda::maximum<>;
using Lowest = ::cuda::minimum<>;

template <typename Op, typename T>
__device__ __forceinline__ T WarpReduce(T value) {
  typename cub::WarpReduce<T>::TempStorage unused;
  return __shfl_sync(kAllLanes, cub::WarpReduce<T>(unused).Reduce(value, Op{}), 0);
}

// Reduces several values for the price of one pair of barriers.
template <typename Op, typename T, int N>
__device__ __forceinline__ void BlockReduce(T (&values)[N]) {
  __shared__ T by_warp[N][kWarps];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    values[i] = WarpReduce<Op>(values[i]);
    if (LaneId() == 0) by_warp[i][WarpId()] = values[i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < N; ++i) {
    // The spare lanes repeat a value, which only a sum would notice.
    const bool is_spare = ::cuda::std::is_same_v<Op, Add> && LaneId() >= kWarps;
    values[i] = WarpReduce<Op>(is_spare ? T{0} : by_warp[i][LaneId() % kWarps]);
  }
  __syncthreads();
}

template <typename Op, typename T>
__device__ __forceinline__ T BlockReduce(T value) {
  T values[] = {value};
  BlockReduce<Op>(values);
  return values[0];
}

// Integer keys reduce in one instruction; floats take five shuffles.
__device__ __forceinline__ float BlockHighest(float value) {
  return rules::FromOrderKey(BlockReduce<Highest>(rules::OrderKey(value)));
}

// The sum over the lower threads. A barrier must come between two scans.
template <typename T>
__device__ __forceinline__ T BlockPrefixSum(T value, T& total) {
  using Scan = cub::BlockScan<T, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage storage;
  T before;
  Scan(storage).ExclusiveSum(value, before, total);
  return before;
}

// Hands every thread the value of the only thread that offers one.
template <typename T>
__device__ __forceinline__ T BlockShare(bool offers, const T& value) {
  __shared__ T slot;
  if (offers) slot = value;
  __syncthreads();
  const T shared = slot;
  __syncthreads();
  return shared;
}

}  // namespace logitd::cuda
