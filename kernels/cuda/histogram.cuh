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
    return {high, 0, BitWidth(range / kBins)};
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

// The first of kLanes lanes whose running sum reaches the target, or else the last. The target
// loses what the earlier ones hold.
template <int kLanes, typename Amount>
__device__ __forceinline__ int Descend(Amount reached, Amount& target) {
  const uint32_t lanes = __ballot_sync(kAllLanes, reached >= target) | 1U << (kLanes - 1);
  const int lane = __ffs(static_cast<int>(lanes)) - 1;
  const Amount earlier = __shfl_sync(kAllLanes, reached, lane - 1);
  if (lane > 0) target -= earlier;
  return lane;
}

template <typename Amount, int kBinCount = kBins>
class Histogram {
 public:
  static constexpr int kPerThread = kBinCount / kThreads;

  struct Crossing {
    int bin;           // -1 if the total falls short of the target.
    uint32_t count;    // In the bin, of a histogram of counts.
    Amount remaining;  // Of the target, after the earlier bins.
  };

  __device__ Histogram() { Clear(); }

  // Ends with a barrier.
  static __device__ __forceinline__ void Clear() {
#pragma unroll
    for (int i = 0; i < kWords * kChunksPerThread; ++i) {
      reinterpret_cast<Chunk*>(Bins())[i * kThreads + Thread()] = {};
    }
    __syncthreads();
  }

  static __device__ void Add(uint32_t bin, Amount amount) {
    // Shared memory adds 32 bits natively, and 64 only in a compare-and-swap loop.
    const auto low = static_cast<uint32_t>(amount);
    const uint32_t before = atomicAdd(Bins() + bin, low);
    if constexpr (kWords == 2) {
      const uint32_t high = static_cast<uint32_t>(amount >> 32) + (before + low < low ? 1 : 0);
      if (high != 0) atomicAdd(Bins() + kBinCount + bin, high);
    }
  }

  // Of the sum of the crew's histograms.
  template <typename TargetOfTotal>
  __device__ __forceinline__ Crossing Cross(Crew crew, TargetOfTotal target_of) const {
    Amount* of_threads = reinterpret_cast<Amount*>(Shared().sums_of_bins);
    Amount* of_warps = of_threads + kThreads;
    __syncthreads();
    Amount own = 0;
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      ForOwnBins(
          [&](int /*first*/, const Chunk& bins) {
#pragma unroll
            for (const uint32_t amount : bins.words) own += Amount{amount} << (32 * word);
          },
          word);
    }
    const Amount reached = WarpRunningSum(own);
    of_threads[Thread()] = reached;
    if (LaneId() == 31) of_warps[WarpId()] = reached;
    crew.Sync();

    // One warp finds the warp whose bins hold the crossing, then the thread, then the bin.
    Crossing crossing{-1, 0, 0};
    if (WarpId() == 0) {
      const Amount of_warp = crew.Sum<Amount>(of_warps[LaneId() % kWarps]);
      const Amount by_warp = WarpRunningSum(of_warp);
      const Amount total = __shfl_sync(kAllLanes, by_warp, kWarps - 1);
      Amount target = target_of(total);
      if (total >= target) {
        const int warp = Descend<kWarps>(by_warp, target);
        const int thread =
            32 * warp + Descend<32>(crew.Sum<Amount>(of_threads[32 * warp + LaneId()]), target);
        const Amount of_bin = SumOfBin(crew, thread * kPerThread + LaneId() % kPerThread);
        const int lane = Descend<kPerThread>(WarpRunningSum(of_bin), target);
        crossing = {thread * kPerThread + lane,
                    __shfl_sync(kAllLanes, static_cast<uint32_t>(of_bin), lane), target};
      }
    }
    auto* board = static_cast<Post<Crossing>*>(NextBoard());
    if (Thread() == 0) board->value = crossing;
    crew.Sync();
    return board->value;
  }

  // Calls use(first, words) for each four of this thread's bins, counted from its first.
  template <typename Use>
  static __device__ __forceinline__ void ForOwnBins(Use use, int word = 0) {
    const Chunk* own =
        reinterpret_cast<const Chunk*>(Bins() + word * kBinCount) + Thread() * kChunksPerThread;
#pragma unroll
    for (int i = 0; i < kChunksPerThread; ++i) {
      // Neighbouring threads start at different banks.
      const int at = (i + Thread() / 2) % kChunksPerThread;
      use(4 * at, Chunk(own[at]));
    }
  }

  static __device__ __forceinline__ Amount SumOfBin(Crew crew, int bin) {
    Amount sum = 0;
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      sum += crew.Sum<Amount>(Bins()[word * kBinCount + bin]) << (32 * word);
    }
    return sum;
  }

 private:
  static constexpr int kWords = sizeof(Amount) / sizeof(uint32_t);
  static constexpr int kChunksPerThread = kPerThread / 4;

  // Low words, then high words.
  static __device__ uint32_t* Bins() { return static_cast<uint32_t*>(DynamicSharedMemory()); }
};

}  // namespace logitd::cuda
