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

// Running sums over a warp whose lanes hold N amounts each.
template <typename Amount, int N>
class Ladder {
 public:
  struct Step {
    int index;
    Amount amount;
    Amount remaining;  // Of the target, after the earlier amounts.
  };

  __device__ __forceinline__ explicit Ladder(const Values<Amount, N>& amounts) : amounts_(amounts) {
    const Amount own = amounts.Sum();
    reached_ = WarpRunningSum(own);
    earlier_ = reached_ - own;
  }

  __device__ Amount Total() const { return __shfl_sync(kAllLanes, reached_, 31); }

  // Has one lane call use(step) for the first amount that reaches the target, or else the last.
  template <typename Use>
  __device__ __forceinline__ void Climb(Amount target, Use use) const {
    const uint32_t lanes = __ballot_sync(kAllLanes, reached_ >= target) | 1U << 31;
    Step step{N * LaneId(), amounts_.of[0], target - earlier_};
#pragma unroll
    for (int i = 1; i < N; ++i) {
      if (step.amount < step.remaining) {
        step = {step.index + 1, amounts_.of[i], step.remaining - step.amount};
      }
    }
    if (lanes << (31 - LaneId()) == 1U << 31) use(step);
  }

 private:
  Values<Amount, N> amounts_;
  Amount reached_;
  Amount earlier_;
};

// A crossing is found in two polls: of groups of bins, and of one group's bins.
template <typename Amount, int kBinCount = kBins>
class Histogram {
 public:
  static constexpr int kPerThread = kBinCount / kThreads;
  static constexpr int kPerLane = kBinCount > kBins ? 2 : 1;
  static constexpr int kPerGroup = 32 * kPerLane;
  static constexpr int kGroupsPerLane = kBinCount / kPerGroup / 32;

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

  static __device__ void CountAt(uint32_t byte_offset) {
    atomicAdd(reinterpret_cast<uint32_t*>(reinterpret_cast<char*>(Bins()) + byte_offset), 1);
  }

  // Of the sum of the crew's histograms.
  template <typename TargetOfTotal>
  static __device__ __forceinline__ Crossing Cross(Crew crew, TargetOfTotal target_of) {
    const Poll of_groups(crew);
    const Poll of_bins(crew);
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
    struct Group {
      int index;
      int is_reached;
      Amount remaining;
    };
    const Group group = PollGroups<Group>(of_groups, own, [&](const auto& amounts, Group& verdict) {
                          const Ladder ladder(amounts);
                          const Amount total = ladder.Total();
                          const Amount target = target_of(total);
                          ladder.Climb(target, [&](const auto& step) {
                            verdict = {step.index, total >= target, step.remaining};
                          });
                        })->value;
    return of_bins
        .Take<Crossing>([&] { return OfGroup(group.index); },
                        [&](const auto& amounts, Crossing& verdict) {
                          Ladder(amounts).Climb(group.remaining, [&](const auto& step) {
                            verdict = {group.is_reached ? group.index * kPerGroup + step.index : -1,
                                       static_cast<uint32_t>(step.amount), step.remaining};
                          });
                        })
        ->value;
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

  // Calls use(first bin, counts) for four bins at a time, dealt out so that a run of them falls to
  // many warps.
  template <typename Use>
  static __device__ __forceinline__ void ForScatteredBins(Use use) {
    ForThreads(kBinCount / 4,
               [&](int i) { use(4 * i, Chunk(reinterpret_cast<const Chunk*>(Bins())[i])); });
  }

  static __device__ uint32_t CountIn(uint32_t bin) { return Bins()[bin]; }

  // Polls the sums, by group, of what each thread has made of its own bins.
  template <typename Verdict, int kJudges = 1, typename T, typename Judge>
  static __device__ __forceinline__ const Post<Verdict>* PollGroups(const Poll& poll, T own,
                                                                    Judge judge) {
    constexpr int kThreadsEach = kPerGroup / kPerThread;
    own = SumOverNeighbours<kThreadsEach>(own);
    void* sums = Shared().sums_of_groups;
    if (Thread() % kThreadsEach == 0) static_cast<T*>(sums)[Thread() / kThreadsEach] = own;
    __syncthreads();
    return poll.Take<Verdict, kJudges>(
        [&] { return static_cast<Post<Values<T, kGroupsPerLane>>*>(sums)[LaneId()].value; }, judge);
  }

  // This lane's bins of a group.
  static __device__ __forceinline__ Values<Amount, kPerLane> OfGroup(int group) {
    Values<Amount, kPerLane> amounts{};
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      const uint32_t* own = Bins() + word * kBinCount + group * kPerGroup + LaneId() * kPerLane;
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) amounts.of[i] += Amount{own[i]} << (32 * word);
    }
    return amounts;
  }

 private:
  static constexpr int kWords = sizeof(Amount) / sizeof(uint32_t);
  static constexpr int kChunksPerThread = kPerThread / 4;

  // Low words, then high words.
  static __device__ uint32_t* Bins() { return static_cast<uint32_t*>(DynamicSharedMemory()); }
};

}  // namespace logitd::cuda
