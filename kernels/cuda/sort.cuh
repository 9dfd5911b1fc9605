// Sorts up to kSortCapacity distinct rank keys, which start out in Shared().rank_keys.
#pragma once

#include <cstdint>
#include <cub/block/block_merge_sort.cuh>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/format.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {

inline constexpr int kKeysPerThread = kSortCapacity / kThreads;

// Each key is put in one of kBins even steps from the highest down, and compared with the others
// there. That is several times faster than merging, unless the keys crowd a few steps: then it
// returns false. Leaves each key's place in `places`.
__device__ __forceinline__ bool PlaceByBins(const uint64_t (&keys)[kKeysPerThread], int32_t count,
                                            int32_t (&places)[kKeysPerThread]) {
  uint32_t* starts = Shared().bins;
  auto* binned = reinterpret_cast<uint64_t*>(Shared().list);
  const auto for_own = [&](auto use) {
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      if (i * kThreads + Thread() < count) use(i);
    }
  };
  Values<uint32_t, 2> ends{};
  for_own([&](int i) {
    const auto score_key = static_cast<uint32_t>(keys[i] >> 32);
    ends = {{max(ends.of[0], score_key), max(ends.of[1], ~score_key)}};
  });
  ends = Reduce<Highest>(Crew::OfBlock(), ends);
  const float highest = rules::FromOrderKey(ends.of[0]);
  const float bins_per_score = kBins / (highest - rules::FromOrderKey(~ends.of[1]));
  const auto bin_of = [&](int i) {
    const float score = rules::ScoreOfRankKey(keys[i]);
    return static_cast<int>(fminf(fmaxf((highest - score) * bins_per_score, 0), kBins - 1));
  };
  if (!(bins_per_score > 0 && bins_per_score < rules::kInfinity)) return false;

  Chunk& own_bins = reinterpret_cast<Chunk*>(starts)[Thread()];
  own_bins = {};
  if (Thread() == 0) starts[kBins] = count;
  __syncthreads();
  bool is_crowded = false;
  for_own([&](int i) {
    places[i] = static_cast<int32_t>(atomicAdd(starts + bin_of(i), 1));
    is_crowded |= places[i] >= kMaxKeysInBin;
  });
  if (__syncthreads_count(is_crowded) > 0) return false;

  Chunk sizes = own_bins;
  uint32_t total = 0;
  uint32_t start =
      BlockPrefixSum(sizes.words[0] + sizes.words[1] + sizes.words[2] + sizes.words[3], total);
#pragma unroll
  for (uint32_t& size : sizes.words) {
    start += size;
    size = start - size;
  }
  own_bins = sizes;
  __syncthreads();
  for_own([&](int i) { binned[starts[bin_of(i)] + places[i]] = keys[i]; });
  __syncthreads();
  for_own([&](int i) {
    const uint32_t first = starts[bin_of(i)];
    const uint32_t end = starts[bin_of(i) + 1];
    places[i] = static_cast<int32_t>(first);
#pragma unroll 2
    for (uint32_t other = first; other < end; ++other) places[i] += binned[other] > keys[i] ? 1 : 0;
  });
  return true;
}

// The highest first. Overwrites the list, and ends with a barrier.
__device__ __noinline__ inline void SortRankKeys(int32_t count) {
  uint64_t* sorted = Shared().rank_keys;
  uint64_t keys[kKeysPerThread];
  int32_t places[kKeysPerThread] = {};
#pragma unroll
  for (int i = 0; i < kKeysPerThread; ++i) {
    keys[i] = i * kThreads + Thread() < count ? sorted[i * kThreads + Thread()] : 0;
  }
  if (count <= 32) {
    for (int other = 0; Thread() < count && other < count; ++other)
      places[0] += sorted[other] > keys[0] ? 1 : 0;
  } else if (!PlaceByBins(keys, count, places)) {
    using Sort = cub::BlockMergeSort<uint64_t, kThreads, kKeysPerThread>;
    static_assert(sizeof(Sort::TempStorage) <= sizeof(Workspace::rank_keys));
    Sort(*reinterpret_cast<Sort::TempStorage*>(sorted)).Sort(keys, [](uint64_t a, uint64_t b) {
      return a > b;
    });
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) places[i] = Thread() * kKeysPerThread + i;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kKeysPerThread; ++i) {
    if (keys[i] != 0) sorted[places[i]] = keys[i];
  }
  __syncthreads();
}

// Calls emit(place, token, score) for each key in its sorted place, and ends with a barrier.
template <typename Emit>
__device__ __forceinline__ void EmitSorted(int32_t count, Emit emit) {
  SortRankKeys(count);
  ForThreads(count, [&](int32_t place) {
    const uint64_t key = Shared().rank_keys[place];
    emit(place, rules::TokenOfRankKey(key), rules::ScoreOfRankKey(key));
  });
  __syncthreads();
}

}  // namespace logitd::cuda
