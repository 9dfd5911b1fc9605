// The size of a row's kept set, and its tokens in ascending order.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/notes.cuh"
#include "kernels/cuda/totals.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"

namespace logitd::cuda {

// Sets a bit for each token, a stretch of the row at a time, and lists the bits in order.
template <typename Format>
__device__ __noinline__ void ListAscending(TokenSet<Format> set, int32_t* ids, int32_t capacity) {
  constexpr int kWords = sizeof(Workspace::bitmap) / sizeof(uint32_t);
  constexpr int kWordsPerThread = kWords / kThreads;
  uint32_t* own = Shared().bitmap + Thread() * kWordsPerThread;
  int32_t listed = 0;
  for (int32_t start = 0; start < Shared().row.length; start += kWords * 32) {
    for (int i = 0; i < kWordsPerThread; ++i) own[i] = 0;
    __syncthreads();
    set.source.ForEach(InList(), set.floor, [&](int32_t first_token, const auto& scores) {
      const auto is_in = [&](int32_t /*token*/, float score) { return score >= set.floor; };
      for (uint32_t chosen = Choose(first_token, scores, is_in); chosen != 0;
           chosen &= chosen - 1) {
        const int32_t bit = first_token - start + __ffs(static_cast<int>(chosen)) - 1;
        if (bit >= 0 && bit < kWords * 32) atomicOr(&Shared().bitmap[bit >> 5], 1U << (bit & 31));
      }
    });
    const Crew crew = set.source.crew();
    crew.Sync();
    if (Team::IsLeader()) {
      for (int rank = 1; rank < crew.size; ++rank) {
        for (int i = 0; i < kWordsPerThread; ++i) own[i] |= Team::Read(rank, own[i]);
      }
    }
    crew.Sync();
    if (!Team::IsLeader()) continue;

    int32_t count = 0;
    for (int i = 0; i < kWordsPerThread; ++i) count += __popc(own[i]);
    int32_t total = 0;
    int32_t place = listed + BlockPrefixSum(count, total);
    for (int i = 0; i < kWordsPerThread; ++i) {
      const int32_t first_token = start + (Thread() * kWordsPerThread + i) * 32;
      for (uint32_t word = own[i]; word != 0 && place < capacity; word &= word - 1) {
        ids[place++] = first_token + __ffs(static_cast<int>(word)) - 1;
      }
    }
    listed += total;
    __syncthreads();
  }
}

template <typename Format>
__device__ __forceinline__ void WriteKeptSet() {
  const LogitdDetails& details = Notes<Format>::Own().details;
  const Plan& plan = Shared().plan;
  const TokenSet<Format>& kept = Notes<Format>::Own().kept;
  const int32_t size = plan.is_greedy ? 1 : TotalCount(kept.source, kept.floor);
  const int64_t slot = Notes<Format>::Own().slot;
  if (IsWriter()) details.kept_sizes[slot] = size;
  if (details.kept_ids == nullptr || size > plan.Wishes().kept_cap) return;
  int32_t* ids = details.kept_ids + slot * details.kept_width;
  if (!plan.is_greedy) {
    ListAscending(kept, ids, size);
  } else if (IsWriter()) {
    ids[0] = Shared().drawn[0];
  }
}

}  // namespace logitd::cuda
