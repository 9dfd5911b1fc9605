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

// Scores that are all bf16 values tie a lot. Their unused bits then take the token's place in the
// row, stretched at its start, where the likely tokens are.
__device__ __forceinline__ float SpreadScore(uint64_t key, float per_token) {
  const float place = sqrtf(static_cast<float>(rules::TokenOfRankKey(key)) * per_token);
  const uint32_t score_key = static_cast<uint32_t>(key >> 32) | 0xFFFF;
  return rules::FromOrderKey(score_key - min(static_cast<uint32_t>(place * 0x1p16F), 0xFFFFU));
}

// Each key is put in one of kBins even steps from the highest down, and compared with the others
// there. That is several times faster than merging, unless the keys crowd a few steps: then it
// returns false.
__device__ __forceinline__ bool SortByBins(const uint64_t (&keys)[kKeysPerThread], int32_t count) {
  uint32_t* starts = Shared().bins;
  auto* binned = reinterpret_cast<uint64_t*>(Shared().list);
  auto* neighbours = reinterpret_cast<ushort2*>(binned + kSortCapacity);
  const auto for_own = [&](auto use) {
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      if (i * kThreads + Thread() < count) use(i);
    }
  };
  Values<uint32_t, 3> most{};  // The highest score, the lowest, and the low halves.
  for_own([&](int i) {
    const auto score_key = static_cast<uint32_t>(keys[i] >> 32);
    const uint32_t low_half = __float_as_uint(rules::FromOrderKey(score_key)) & 0xFFFF;
    most = {{max(most.of[0], score_key), max(most.of[1], ~score_key), max(most.of[2], low_half)}};
  });
  most = Reduce<Highest>(Crew::OfBlock(), most);
  const uint32_t unused_bits = most.of[2] == 0 ? 0xFFFF : 0;
  const float highest = rules::FromOrderKey(most.of[0] | unused_bits);
  const float bins_per_score =
      __fdividef(kBins, highest - rules::FromOrderKey(~(most.of[1] | unused_bits)));
  if (!(bins_per_score > 0 && bins_per_score < rules::kInfinity)) return false;

  Chunk& own_bins = reinterpret_cast<Chunk*>(starts)[Thread()];
  own_bins = {};
  if (Thread() == 0) starts[kBins] = count;
  __syncthreads();
  const float per_token = __fdividef(1, static_cast<float>(Shared().row.length));
  int bins[kKeysPerThread];
  uint32_t places[kKeysPerThread];
  bool is_crowded = false;
  for_own([&](int i) {
    const float score =
        unused_bits != 0 ? SpreadScore(keys[i], per_token) : rules::ScoreOfRankKey(keys[i]);
    bins[i] = static_cast<int>(fminf(fmaxf((highest - score) * bins_per_score, 0), kBins - 1));
    places[i] = atomicAdd(starts + bins[i], 1);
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
  for_own([&](int i) {
    const uint32_t first = starts[bins[i]];
    binned[first + places[i]] = keys[i];
    neighbours[first + places[i]] = {static_cast<uint16_t>(first),
                                     static_cast<uint16_t>(starts[bins[i] + 1])};
  });
  __syncthreads();

  // In this order a warp's keys share their bins.
  ForThreads(count, [&](int32_t at) {
    const uint64_t key = binned[at];
    const int32_t end = neighbours[at].y;
    int32_t place = neighbours[at].x;
#pragma unroll 4
    for (int32_t other = neighbours[at].x; other < end; ++other)
      place += binned[other] > key ? 1 : 0;
    Shared().rank_keys[place] = key;
  });
  return true;
}

// The highest first. Overwrites the list, and ends with a barrier.
__device__ __noinline__ inline void SortRankKeys(int32_t count) {
  uint64_t* sorted = Shared().rank_keys;
  uint64_t keys[kKeysPerThread];
#pragma unroll
  for (int i = 0; i < kKeysPerThread; ++i) {
    keys[i] = i * kThreads + Thread() < count ? sorted[i * kThreads + Thread()] : 0;
  }
  if (count <= 32) {
    int32_t place = 0;
    for (int other = 0; Thread() < count && other < count; ++other)
      place += sorted[other] > keys[0] ? 1 : 0;
    __syncwarp();
    if (Thread() < count) sorted[place] = keys[0];
  } else if (!SortByBins(keys, count)) {
    using Sort = cub::BlockMergeSort<uint64_t, kThreads, kKeysPerThread>;
    static_assert(sizeof(Sort::TempStorage) <= sizeof(Workspace::rank_keys));
    Sort(*reinterpret_cast<Sort::TempStorage*>(sorted)).Sort(keys, [](uint64_t a, uint64_t b) {
      return a > b;
    });
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) sorted[Thread() * kKeysPerThread + i] = keys[i];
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
