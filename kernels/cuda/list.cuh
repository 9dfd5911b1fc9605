// Collects the tokens that a pass chooses into a list in shared memory.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"

namespace logitd::cuda {

// Appends the tokens that pass the test, in no fixed order. The list needs kListSlack spare places.
template <int N, typename Test>
__device__ __forceinline__ void Append(Entry* list, int32_t capacity, int32_t first_token,
                                       const float (&scores)[N], Test test) {
  static_assert(N <= kListSlack);
  bool passes[N];
  int count = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    passes[i] = test(first_token + i, scores[i]);
    count += passes[i] ? 1 : 0;
  }
  if (count == 0) return;
  const int32_t place = atomicAdd(&Shared().claimed, count);
  if (place >= capacity) return;
  Entry* next = list + place;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (passes[i]) *next++ = {first_token + i, scores[i]};
  }
}

// Puts the other members' entries after this one's own, as far as they fit.
__device__ __forceinline__ void CopyOthersEntries(int32_t claimed_by_lane) {
  Entry* list = Shared().list;
  const int32_t held = min(claimed_by_lane, kListCapacity);
  const int32_t own = __shfl_sync(kAllLanes, held, Team::Rank());
  const int32_t count = LaneId() == Team::Rank() ? 0 : held;
  const int32_t end = WarpRunningSum(count);
  const int32_t total = min(__shfl_sync(kAllLanes, end, kMaxTeam - 1), kListCapacity - own);
#pragma unroll 1
  for (int32_t base = WarpId() * 32; base < total; base += kThreads) {
    const int32_t i = base + LaneId();
    int rank = 0;
#pragma unroll
    for (int step = kMaxTeam / 2; step > 0; step /= 2) {
      if (__shfl_sync(kAllLanes, end, rank + step - 1) <= i) rank += step;
    }
    const int32_t start = __shfl_sync(kAllLanes, end - count, rank);
    if (i < total) list[own + i] = Team::Read(rank, list[i - start]);
  }
}

// Ends a crew's pass of Append; a team's must have been to Shared().list. Returns how many tokens
// passed, room or no room.
__device__ __forceinline__ int32_t FinishList(Crew crew) {
  Workspace& shared = Shared();
  crew.Sync();
  int32_t count = shared.claimed;
  if (crew.size > 1) {
    const int32_t by_lane = LaneId() < crew.size ? Team::Read(LaneId(), shared.claimed) : 0;
    count = WarpReduce<Add>(by_lane);
    CopyOthersEntries(by_lane);
  }
  crew.Sync();
  if (Thread() == 0) shared.claimed = 0;
  __syncthreads();
  return count;
}

// Lists the row's tokens that pass the test, all of which are at or above `floor`.
template <typename Format, typename Test>
__device__ __forceinline__ int32_t ListFromRow(float floor, Test test) {
  Source<Format>().ForEach(InBins(), floor, [&](int32_t first_token, const auto& scores) {
    Append(Shared().list, kListCapacity, first_token, scores, test);
  });
  return FinishList(Crew::OfTeam());
}

}  // namespace logitd::cuda
