// Finds the bin of scores in which a running total from the top reaches a target.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/cuts.h"
#include "kernels/rules/number.h"
#include "kernels/rules/weight.h"

namespace logitd::cuda {

// Maps scores to bins, the highest first.
class Binning {
 public:
  // For scores of unknown spread: 64 bins for each doubling of the distance from the highest, which
  // has bin 0 to itself. That suits peaked and flat rows alike, and outliers do no harm.
  static __device__ Binning ByDistance(float highest) {
    const float farthest = fminf(0x1p12F * fmaxf(fabsf(highest), 0x1p-4F), 0x1p127F);
    return {highest, static_cast<int32_t>(__float_as_uint(farthest) >> kDroppedBits) - kLast, -1};
  }

  // For scores in [low, high]: equal steps of the order key, so three rounds isolate any score.
  static __device__ Binning ByKey(float low, float high) {
    const uint32_t range = rules::OrderKey(high) - rules::OrderKey(low);
    return {high, 0, max(0, __clz(kLast) - __clz(static_cast<int>(range)))};
  }

  __device__ int Bin(float score) const {
    if (key_shift_ >= 0) {
      return static_cast<int>((rules::OrderKey(high_) - rules::OrderKey(score)) >> key_shift_);
    }
    const int step = static_cast<int>(__float_as_uint(high_ - score) >> kDroppedBits) - origin_;
    return score >= high_ ? 0 : min(max(step, 1), kLast);
  }

  // No score of this bin or an earlier one is lower.
  __device__ float Floor(int bin) const {
    if (key_shift_ >= 0 || bin == kLast) return -rules::kInfinity;
    if (bin == 0) return high_;
    return __fsub_rd(high_,
                     __uint_as_float(static_cast<uint32_t>(origin_ + bin + 1) << kDroppedBits));
  }

 private:
  static constexpr int kLast = kBins - 1;
  static constexpr int kDroppedBits = 17;

  __device__ Binning(float high, int32_t origin, int key_shift)
      : high_(high), origin_(origin), key_shift_(key_shift) {}

  float high_;
  int32_t origin_;
  int key_shift_;
};

// A measure says what a token amounts to, and how much of the total is wanted.
struct ByCount {
  using Amount = uint32_t;
  uint32_t k;

  __device__ Amount Of(float /*score*/) const { return 1; }
  __device__ Amount Target(Amount /*total*/) const { return k; }
};

struct ByWeight {
  using Amount = uint64_t;
  rules::Scale scale;
  float top_p;

  __device__ Amount Of(float score) const { return scale.Weight(score); }
  __device__ Amount Target(Amount total) const { return rules::TopPTarget(top_p, total); }
};

template <typename Amount>
class Histogram {
 public:
  struct Crossing {
    int bin;           // -1 if the total falls short of the target.
    Amount remaining;  // Of the target, after the earlier bins.
  };

  // Clears the bins, with a barrier.
  __device__ Histogram() {
#pragma unroll
    for (int word = 0; word < kWords; ++word) BinsOf(Thread(), word) = {};
    __syncthreads();
  }

  // Counts may also go to bin kBins, which is never read.
  __device__ void Add(int bin, Amount amount) const {
    // Shared memory adds 32 bits natively, and 64 only in a compare-and-swap loop.
    const auto low = static_cast<uint32_t>(amount);
    const uint32_t before = atomicAdd(Shared().bins + bin, low);
    if constexpr (kWords == 2) {
      const uint32_t high = static_cast<uint32_t>(amount >> 32) + (before + low < low ? 1 : 0);
      if (high != 0) atomicAdd(Shared().bins + kBins + bin, high);
    }
  }

  // Of the sum of the crew's histograms.
  template <typename TargetOfTotal>
  __device__ __forceinline__ Crossing Cross(Crew crew, TargetOfTotal target_of) const {
    __syncthreads();
    Amount amounts[kPerThread];
    const Posts<Amount> posts =
        PostByWarp(crew, WarpReduce<cuda::Add>(Sum(Crew::OfBlock(), Thread(), amounts)));

    // One warp finds the warp whose bins hold the crossing, then the thread, then the bin.
    Crossing crossing{-1, 0};
    bool offers = false;
    if (WarpId() == 0) {
      static_assert(kWarps == 16);
      Amount of_warp = 0;
      posts.ForOwn([&](Amount amount) { of_warp += amount; });
      of_warp += __shfl_xor_sync(kAllLanes, of_warp, kWarps);
      Amount reached = WarpRunningSum(of_warp);
      const Amount total = __shfl_sync(kAllLanes, reached, kWarps - 1);
      const Amount target = target_of(total);
      offers = LaneId() == 0;
      if (total >= target) {
        const int warp = __ffs(static_cast<int>(__ballot_sync(kAllLanes, reached >= target))) - 1;
        const Amount earlier = __shfl_sync(kAllLanes, reached - of_warp, warp);
        const Amount own = Sum(crew, warp * 32 + LaneId(), amounts);
        reached = earlier + WarpRunningSum(own);
        offers = reached >= target && reached - own < target;
        crossing = {(warp * 32 + LaneId()) * kPerThread, target - (reached - own)};
#pragma unroll
        for (const Amount amount : amounts) {
          if (crossing.remaining <= amount) break;
          crossing = {crossing.bin + 1, crossing.remaining - amount};
        }
      }
    }
    return Share(crew, offers, crossing);
  }

 private:
  static constexpr int kWords = sizeof(Amount) / sizeof(uint32_t);
  static constexpr int kPerThread = 4;
  static_assert(kPerThread * kThreads == kBins);

  static __device__ Chunk& BinsOf(int thread, int word) {
    return reinterpret_cast<Chunk*>(Shared().bins + word * kBins)[thread];
  }

  // Adds up one thread's bins over a crew, and returns their sum.
  static __device__ __forceinline__ Amount Sum(Crew crew, int thread,
                                               Amount (&amounts)[kPerThread]) {
#pragma unroll
    for (Amount& amount : amounts) amount = 0;
#pragma unroll 1
    for (int word = 0; word < kWords; ++word) {
      const auto add = [&](const Chunk& bins) {
#pragma unroll
        for (int i = 0; i < kPerThread; ++i) amounts[i] += Amount{bins.words[i]} << (32 * word);
      };
      if (crew.size == 1) {
        add(BinsOf(thread, word));
        continue;
      }
#pragma unroll
      for (int rank = 0; rank < kMaxTeam; ++rank) {
        add(rank < crew.size ? Team::Read(rank, BinsOf(thread, word)) : Chunk{});
      }
    }
    return (amounts[0] + amounts[1]) + (amounts[2] + amounts[3]);
  }
};

}  // namespace logitd::cuda
