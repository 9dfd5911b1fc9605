// Block-wide passes over a row's tokens after it has been summarized.
//
// A visitor is called as visit(first_token, scores), with an array of consecutive tokens' scores.
// It may be shown tokens that it did not ask for, so it makes its own comparison.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {

template <int N>
__device__ constexpr int CountOf(const float (&/*scores*/)[N]) {
  return N;
}

// Visits the chunks under each summary that wanted(index, highest) accepts.
template <typename Format, typename Wanted, typename Visit>
__device__ __forceinline__ void VisitChunks(Wanted wanted, Visit visit) {
  Workspace& shared = Shared();
  const Row& row = shared.row;
  const int32_t summaries = row.summaries;
  uint16_t* sifted = shared.sifted[WarpId()];
  // Neighbouring summaries go to different warps, since likely tokens come in runs, and a warp's
  // lanes to different banks.
  const int own = 32 * ((WarpId() + LaneId()) % kWarps) + LaneId();
  const uint32_t lower_lanes = (1U << LaneId()) - 1;

#pragma unroll 1
  for (int32_t batch = 0; batch < summaries; batch += kWarps * kSiftedPerWarp) {
    bool is_wanted[kSiftedPerWarp / 32];
#pragma unroll
    for (int i = 0; i < kSiftedPerWarp / 32; ++i) {
      const int32_t index = batch + i * kThreads + own;
      is_wanted[i] = index < summaries && wanted(index, shared.summaries[index]);
    }
    int count = 0;
#pragma unroll
    for (int i = 0; i < kSiftedPerWarp / 32; ++i) {
      const uint32_t lanes = __ballot_sync(kAllLanes, is_wanted[i]);
      if (is_wanted[i]) sifted[count + __popc(lanes & lower_lanes)] = batch + i * kThreads + own;
      count += __popc(lanes);
    }
    __syncwarp();

    const int span_bits = row.span_bits;
    const int chunk_count = count << span_bits;
#pragma unroll 1
    for (int base = LaneId(); base < chunk_count; base += 32 * kLoadsInFlight) {
      ChunkIds ids;
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const int at = base + 32 * i;
        const int32_t id = at < chunk_count ? (sifted[at >> span_bits] << span_bits) +
                                                  (at & ((1 << span_bits) - 1))
                                            : INT32_MAX;
        ids[i] = id < row.chunks ? id : -1;
      }
      Chunks chunks;
      LoadChunks<Format>(row, ids, chunks);
#pragma unroll 1
      for (int at = base; at < min(chunk_count, base + 32 * kLoadsInFlight); at += 32) {
        float scores[Format::kPerChunk];
        Unpack<Format>(Pop(chunks), scores);
        if (const int32_t id = Pop(ids); id >= 0) visit(FirstToken<Format>(row, id), scores);
      }
    }
    __syncwarp();
  }
}

// Calls visit(id, chunk) for every chunk of a slice. One that wanted(id) refuses is not read, and
// is all -inf.
template <typename Format, typename Wanted, typename Visit>
__device__ __forceinline__ void VisitSlice(const Row& row, Slice slice, Wanted wanted,
                                           Visit visit) {
#pragma unroll 1
  for (int32_t base = slice.begin + Thread(); base < slice.end; base += kThreads * kLoadsInFlight) {
    ChunkIds ids;
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int32_t id = base + i * kThreads;
      ids[i] = id < slice.end && wanted(id) ? id : -1;
    }
    Chunks chunks;
    LoadChunks<Format>(row, ids, chunks);
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (const int32_t id = base + i * kThreads; id < slice.end) visit(id, chunks[i]);
    }
  }
}

// Where the tokens that still matter are: in the row, or copied to the list.
template <typename Format>
struct Source {
  int32_t listed = -1;

  __device__ bool IsListed() const { return listed >= 0; }

  // Of a row, visits the loose tokens and the chunks whose summary is wanted.
  template <typename Wanted, typename Visit>
  __device__ __forceinline__ void ForWanted(Wanted wanted, Visit visit) const {
    const Workspace& shared = Shared();
    const Entry* entries = shared.list;
    int32_t count = listed;
    if (!IsListed()) {
      VisitChunks<Format>(wanted, visit);
      entries = shared.edges;
      count = EdgeCount<Format>(shared.row);
    }
#pragma unroll 1
    for (int32_t edits = IsListed() ? 0 : shared.row.overlay.edit_count; true; edits = 0) {
      VisitEntries(entries, count, Thread(), kThreads, visit);
      if (edits == 0) break;
      entries = shared.row.overlay.edits;
      count = edits;
    }
  }

  // Shows `visit` at least the tokens at or above `floor`.
  template <typename Visit>
  __device__ __forceinline__ void ForEach(float floor, Visit visit) const {
    ForWanted([floor](int32_t /*index*/, float highest) { return highest >= floor; }, visit);
  }
};

// Calls put(place, token, score) for the scores whose bit is set in `chosen`, as long as the place
// is below `capacity`. Places count up from 0 across the block, in no fixed order.
template <int N, typename Put>
__device__ __forceinline__ void Claim(uint32_t chosen, int32_t first_token,
                                      const float (&scores)[N], int32_t capacity, Put put) {
  if (chosen == 0) return;
  int32_t place = atomicAdd(&Shared().claimed, __popc(chosen));
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (((chosen >> i) & 1U) != 0 && place < capacity) put(place++, first_token + i, scores[i]);
  }
}

// Bit i is test(first_token + i, scores[i]).
template <int N, typename Test>
__device__ __forceinline__ uint32_t Choose(int32_t first_token, const float (&scores)[N],
                                           Test test) {
  uint32_t chosen = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (test(first_token + i, scores[i])) chosen |= 1U << i;
  }
  return chosen;
}

template <int N>
__device__ __forceinline__ void AppendToList(uint32_t chosen, int32_t first_token,
                                             const float (&scores)[N]) {
  Claim(chosen, first_token, scores, kListCapacity, [](int32_t place, int32_t token, float score) {
    Shared().list[place] = {token, score};
  });
}

// Ends a pass of Claim with a barrier. Returns how many places were asked for, room or no room.
__device__ __forceinline__ int32_t FinishClaims() {
  __syncthreads();
  int32_t count = 0;
  if (Thread() == 0) {
    count = Shared().claimed;
    Shared().claimed = 0;
  }
  return BlockShare(Thread() == 0, count);
}

}  // namespace logitd::cuda
