// Exactly the k best tokens, the lowest ID first among equal scores.
#pragma once

#include <cstdint>
#include <cub/block/block_merge_sort.cuh>

#include "kernels/api/call.h"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/cut.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {

// Ranks the tokens that tie at one score by ID, so that FindCut can choose among them.
struct ByLowestId {
  static constexpr float kBest = LOGITD_MAX_COLUMNS;
  float tied_score;

  template <int N>
  __device__ void operator()(int32_t first_token, float (&scores)[N]) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      scores[i] = scores[i] == tied_score ? kBest - static_cast<float>(first_token + i) : NAN;
    }
  }
  __device__ float Floor(float /*floor*/) const { return tied_score; }
};

// The last place of a ranking: everything with a higher score or, at this one, up to this token.
struct Boundary {
  float score;
  int32_t token;

  __device__ bool Admits(int32_t other_token, float other_score) const {
    return other_score > score || (other_score == score && other_token <= token);
  }
};

template <typename Format>
__device__ __forceinline__ int32_t FindLastTie(Source<Format> source, Cut cut) {
  const Cut last =
      NarrowToCut(source, 0, ByLowestId::kBest, ByCount{cut.room}, ByLowestId{cut.score});
  return static_cast<int32_t>(ByLowestId::kBest - last.score);
}

// Sorts the first `count` of Shared().rank_keys, the highest first, and ends with a barrier.
__device__ __noinline__ inline void SortRankKeys(int32_t count) {
  uint64_t* keys = Shared().rank_keys;
  if (count <= kShortlistCapacity) {
    const int own = Thread() / kThreadsPerEntry;
    const uint64_t key = own < count ? keys[own] : 0;
    int place = 0;
    for (int i = Thread() % kThreadsPerEntry; i < count; i += kThreadsPerEntry) {
      place += keys[i] > key ? 1 : 0;
    }
    place = SumOverEntryThreads(place);
    __syncthreads();
    if (own < count && Thread() % kThreadsPerEntry == 0) keys[place] = key;
  } else {
    constexpr int kPerThread = kSortCapacity / kThreads;
    using Sort = cub::BlockMergeSort<uint64_t, kThreads, kPerThread>;
    static_assert(sizeof(Sort::TempStorage) <= sizeof(Workspace::rank_keys));
    uint64_t own[kPerThread];
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      own[i] = i * kThreads + Thread() < count ? keys[i * kThreads + Thread()] : 0;
    }
    __syncthreads();
    Sort(*reinterpret_cast<Sort::TempStorage*>(keys)).Sort(own, [](uint64_t a, uint64_t b) {
      return a > b;
    });
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) keys[Thread() * kPerThread + i] = own[i];
  }
  __syncthreads();
}

// Calls emit(place, token, score) for the k best tokens at or above `floor`, and returns how many
// there were. A long sorted ranking is made a part at a time, so that it needs no scratch memory.
template <typename Format, typename Emit>
__device__ __forceinline__ int32_t Rank(int32_t k, float floor, float highest, bool sorted,
                                        Emit emit) {
  uint64_t* keys = Shared().rank_keys;
  Boundary previous{rules::kInfinity, -1};
  int32_t done = 0;
  while (done < k && highest >= floor) {
    const int32_t part = sorted ? min(k - done, kSortCapacity) : k;
    const TopTokens<Format> top = FindTopK<Format>(done + part, floor, highest);
    const Boundary boundary{top.cut.score,
                            top.cut.room > 0 ? FindLastTie(top.source, top.cut) : INT32_MAX};
    top.source.ForEach(boundary.score, [&](int32_t first_token, const auto& scores) {
      const uint32_t chosen = Choose(first_token, scores, [&](int32_t token, float score) {
        return boundary.Admits(token, score) && !previous.Admits(token, score);
      });
      Claim(chosen, first_token, scores, part, [&](int32_t place, int32_t token, float score) {
        if (sorted) {
          keys[place] = rules::RankKey(score, token);
        } else {
          emit(place, token, score);
        }
      });
    });
    const int32_t count = min(FinishClaims(), part);
    if (sorted) {
      SortRankKeys(count);
      for (int32_t i = Thread(); i < count; i += kThreads) {
        emit(done + i, rules::TokenOfRankKey(keys[i]),
             rules::FromOrderKey(static_cast<uint32_t>(keys[i] >> 32)));
      }
      __syncthreads();
    }
    done += count;
    if (count < part) break;
    previous = boundary;
  }
  return done;
}

}  // namespace logitd::cuda
