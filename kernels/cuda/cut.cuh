// Exact selection, by count or by weight, without a sort.
//
// A histogram finds the bin that holds the cut. That bin's tokens move from the row to the list, or
// from the list to the shortlist, where each is compared with every other. If they do not fit, the
// next histogram covers that bin alone.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/histogram.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {

// The highest score at which the tokens at or above it reach the target.
struct Cut {
  float score;
  // By count, if more tokens tie at that score than the target has room for: the room. Else 0.
  uint32_t room;
};

// Threads that share the comparisons of one entry of the shortlist.
inline constexpr int kThreadsPerEntry = kThreads / kShortlistCapacity;

template <typename T>
__device__ __forceinline__ T SumOverEntryThreads(T value) {
#pragma unroll
  for (int distance = 1; distance < kThreadsPerEntry; distance *= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

// Entries below `low` do not count. Gives `low` if the others fall short of the target.
template <typename Measure, typename TargetOfTotal>
__device__ __forceinline__ Cut CutOfFew(const Entry* entries, int32_t count, float low,
                                        const Measure& measure, TargetOfTotal target_of) {
  using Amount = typename Measure::Amount;
  constexpr bool kWeighs = sizeof(Amount) == sizeof(uint64_t);
  if constexpr (kWeighs) {
    if (Thread() < count) Shared().amounts[Thread()] = measure.Of(entries[Thread()].score);
    __syncthreads();
  }
  const int own = Thread() / kThreadsPerEntry;
  const bool is_entry = own < count;
  const float score = is_entry ? entries[own].score : NAN;
  Amount higher = 0;
  Amount equal = 0;
  Amount total = 0;
#pragma unroll 4
  for (int i = Thread() % kThreadsPerEntry; is_entry && i < count; i += kThreadsPerEntry) {
    const float other = entries[i].score;
    const Amount amount = kWeighs ? Shared().amounts[i] : 1;
    if (other > score) higher += amount;
    if (other == score) equal += amount;
    if (kWeighs && other >= low) total += amount;
  }
  higher = SumOverEntryThreads(higher);
  equal = SumOverEntryThreads(equal);
  const Amount target = target_of(SumOverEntryThreads(total));

  // Equal entries agree, so the highest of these is what each of them found.
  uint32_t found[] = {rules::OrderKey(low), 0};
  if (score >= low && higher < target && target - higher <= equal) {
    found[0] = rules::OrderKey(score);
    found[1] = target - higher < equal ? static_cast<uint32_t>(target - higher) : 0;
  }
  BlockReduce<Highest>(found);
  return {rules::FromOrderKey(found[0]), found[1]};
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
__device__ __noinline__ Cut NarrowToCut(Source<Format> source, float low, float high,
                                        Measure measure, Rescore rescore = {}) {
  using Amount = typename Measure::Amount;
  Workspace& shared = Shared();
  Amount remaining = 0;
  const auto target_of = [&](Amount total) {
    return remaining > 0 ? remaining : measure.Target(total);
  };
  bool is_rescored = false;
  const auto for_each = [&](float floor, auto visit) {
    source.ForEach(rescore.Floor(floor), [&](int32_t first_token, auto& scores) {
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
    for_each(low, [&](int32_t /*first_token*/, const auto& scores) {
#pragma unroll
      for (const float score : scores) {
        if (score >= low && score <= high) histogram.Add(binning.Bin(score), measure.Of(score));
      }
    });
    const auto crossing = histogram.Cross(target_of);
    if (crossing.bin < 0) return {low, 0};
    remaining = crossing.remaining;

    // Collect its tokens.
    Entry* into = source.IsListed() ? shared.shortlist : shared.list;
    const int32_t capacity = source.IsListed() ? kShortlistCapacity : kListCapacity;
    const float floor = fmaxf(low, binning.Floor(crossing.bin));
    float least = rules::kInfinity;
    float most = -rules::kInfinity;
    for_each(floor, [&](int32_t first_token, const auto& scores) {
      const uint32_t chosen = Choose(first_token, scores, [&](int32_t /*token*/, float score) {
        if (!(score >= floor && score <= high) || binning.Bin(score) != crossing.bin) return false;
        least = fminf(least, score);
        most = fmaxf(most, score);
        return true;
      });
      Claim(chosen, first_token, scores, capacity, [&](int32_t place, int32_t token, float score) {
        into[place] = {token, score};
      });
    });
    count = FinishClaims();
    if (count == 0) return {low, 0};  // The row changed between the passes.
    few = into;
    if (count <= kShortlistCapacity) break;

    // Narrow the range to them.
    uint32_t ends[] = {~rules::OrderKey(least), rules::OrderKey(most)};
    BlockReduce<Highest>(ends);
    low = rules::FromOrderKey(~ends[0]);
    high = rules::FromOrderKey(ends[1]);
    if (low == high) return {low, remaining < count ? static_cast<uint32_t>(remaining) : 0};
    binning = Binning::ByKey(low, high);
    if (!source.IsListed() && count <= capacity) {
      source.listed = count;
      is_rescored = true;
    }
  }
  return CutOfFew(few, count, low, measure, target_of);
}

// As NarrowToCut, which a short list can do without.
template <typename Format, typename Measure>
__device__ __forceinline__ Cut FindCut(Source<Format> source, float low, float high,
                                       const Measure& measure) {
  if (!source.IsListed() || source.listed > kShortlistCapacity) {
    return NarrowToCut(source, low, high, measure);
  }
  return CutOfFew(Shared().list, source.listed, low, measure,
                  [&](auto total) { return measure.Target(total); });
}

template <typename Format>
struct TopTokens {
  Source<Format> source;  // Holds every token at or above the cut.
  Cut cut;
};

// The k-th highest score at or above `floor`, or `floor` if there are fewer.
template <typename Format>
__device__ __noinline__ TopTokens<Format> FindTopK(uint32_t k, float floor, float highest) {
  Workspace& shared = Shared();
  // Each summary is some token's score, so the k-th highest of them is no higher than the cut.
  const Binning binning = Binning::ByDistance(highest);
  const Histogram<uint32_t> histogram;
  const int32_t summaries = shared.row.summaries;
  ForThreads((summaries + 3) / 4, [&](int32_t quad) {
    const Chunk four = reinterpret_cast<const Chunk*>(shared.summaries)[quad];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float summary = F32::Score(four, i);
      if (4 * quad + i < summaries && summary >= floor) histogram.Add(binning.Bin(summary), 1);
    }
  });
  const int bin = histogram.Cross([k](uint32_t /*total*/) { return k; }).bin;
  Source<Format> source;
  if (bin == 0) return {source, {highest, k}};
  if (bin > 0) floor = fmaxf(floor, binning.Floor(bin));

  source.ForEach(floor, [floor](int32_t first_token, const auto& scores) {
    const auto is_high = [floor](int32_t /*token*/, float score) { return score >= floor; };
    AppendToList(Choose(first_token, scores, is_high), first_token, scores);
  });
  if (const int32_t count = FinishClaims(); count <= kListCapacity) source.listed = count;
  return {source, FindCut(source, floor, highest, ByCount{k})};
}

}  // namespace logitd::cuda
