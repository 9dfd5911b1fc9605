// Exact selection, by count or by weight, without a sort.
//
// A histogram finds the bin that holds the cut. That bin's tokens move from the row to the list, or
// from the list to the shortlist, where each is compared with every other. If they do not fit, the
// next histogram covers that bin alone.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/histogram.cuh"
#include "kernels/cuda/list.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {

// The highest score at which the tokens at or above it reach the target.
struct Cut {
  float score;
  // By count, which of the tokens at that score the target has room for, lowest ID first: those up
  // to last_token or, if that is not known, the first `room`.
  int32_t last_token = INT32_MAX;
  uint32_t room = 0;
};

__device__ __forceinline__ bool Outranks(Entry entry, Entry other) {
  return entry.score > other.score || (entry.score == other.score && entry.token < other.token);
}

// Threads that share the comparisons of one entry of the shortlist.
inline constexpr int kThreadsPerEntry = kThreads / kShortlistCapacity;

// Entries below `low` do not count. Gives `low` if the others fall short of the target.
template <typename Measure, typename TargetOfTotal>
__device__ __forceinline__ Cut CutOfFew(const Entry* entries, int32_t count, float low,
                                        const Measure& measure, TargetOfTotal target_of) {
  using Amount = typename Measure::Amount;
  constexpr bool kWeighs = sizeof(Amount) == sizeof(uint64_t);
  if constexpr (kWeighs) {
    if (Thread() < count) Shared().few.amounts[Thread()] = measure.Of(entries[Thread()].score);
    __syncthreads();
  }
  const int own = Thread() / kThreadsPerEntry;
  const bool is_entry = own < count;
  const Entry entry = is_entry ? entries[own] : Entry{0, NAN};
  Amount ahead = 0;
  Amount total = 0;
#pragma unroll 4
  for (int i = Thread() % kThreadsPerEntry; is_entry && i < count; i += kThreadsPerEntry) {
    const Entry other = entries[i];
    const Amount amount = kWeighs ? Shared().few.amounts[i] : 1;
    if (Outranks(other, entry)) ahead += amount;
    if (kWeighs && other.score >= low) total += amount;
  }
  ahead = SumOverNeighbours<kThreadsPerEntry>(ahead);
  const Amount target = target_of(SumOverNeighbours<kThreadsPerEntry>(total));

  Values<uint32_t, 2> found{{rules::OrderKey(low), ~uint32_t{INT32_MAX}}};
  if (entry.score >= low && ahead < target &&
      target - ahead <= (kWeighs ? Shared().few.amounts[own] : 1)) {
    found = {{rules::OrderKey(entry.score), ~static_cast<uint32_t>(entry.token)}};
  }
  found = Reduce<Highest>(Crew::OfBlock(), found);
  return {rules::FromOrderKey(found.of[0]), static_cast<int32_t>(~found.of[1])};
}

struct SameScores {
  template <int N>
  __device__ void operator()(int32_t /*first_token*/, float (&/*scores*/)[N]) const {}
  __device__ float Floor(float floor) const { return floor; }
};

// The cut among the tokens in [low, high], or `low` if they fall short of the target. `high` is at
// least the highest score. A source that is not listed costs the list its contents. `rescore` may
// put other values, or NaN for none, in the place of the source's scores.
template <typename Format, typename Measure, typename Rescore = SameScores>
__device__ __noinline__ Cut FindCut(Source<Format> source, float low, float high, Measure measure,
                                    Rescore rescore = {}) {
  using Amount = typename Measure::Amount;
  Amount remaining = 0;
  const auto target_of = [&](Amount total) {
    return remaining > 0 ? remaining : measure.Target(total);
  };
  bool is_rescored = false;
  const auto for_each = [&](auto landing, float floor, auto visit) {
    source.ForEach(landing, rescore.Floor(floor), [&](int32_t first_token, auto& scores) {
      if (!is_rescored) rescore(first_token, scores);
      visit(first_token, scores);
    });
  };

  const Entry* few = nullptr;
  int32_t count = 0;
  Binning binning = Binning::ByDistance(high);
  while (true) {
    // Find the bin.
    const Histogram<Amount> histogram;
    for_each(InList(), low, [&](int32_t /*first_token*/, const auto& scores) {
#pragma unroll
      for (const float score : scores) {
        if (score >= low && score <= high) histogram.Add(binning.Bin(score), measure.Of(score));
      }
    });
    const auto crossing = histogram.Cross(source.crew(), target_of);
    if (crossing.bin < 0) return {low};
    remaining = crossing.remaining;

    // Collect its tokens.
    const Roster into = source.IsListed() ? Roster::OfShortlist() : Roster::OfList();
    const float floor = fmaxf(low, binning.Floor(crossing.bin));
    float least = rules::kInfinity;
    float most = -rules::kInfinity;
    for_each(InBins(), floor, [&](int32_t first_token, const auto& scores) {
      into.Append(first_token, scores, [&](int32_t /*token*/, float score) {
        if (!(score >= floor && score <= high) || binning.Bin(score) != crossing.bin) return false;
        least = fminf(least, score);
        most = fmaxf(most, score);
        return true;
      });
    });
    count = FinishRoster(source.crew(), into);
    if (count == 0) return {low};  // The row changed between the passes.
    few = into.entries;
    if (count <= kShortlistCapacity) break;

    // Narrow the range to them.
    const auto ends = Reduce<Highest>(
        source.crew(), Values<uint32_t, 2>{{~rules::OrderKey(least), rules::OrderKey(most)}});
    low = rules::FromOrderKey(~ends.of[0]);
    high = rules::FromOrderKey(ends.of[1]);
    if (low == high)
      return {low, INT32_MAX, remaining < count ? static_cast<uint32_t>(remaining) : 0};
    binning = Binning::ByKey(low, high);
    if (!source.IsListed() && count <= kListCapacity) {
      source.listed = count;
      is_rescored = true;
    }
  }
  return CutOfFew(few, count, low, measure, target_of);
}

}  // namespace logitd::cuda
