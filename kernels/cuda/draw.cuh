// The draw: the kept token with the highest z + g.
//
// Keys are estimated in f32 and in bits, not nats. Only tokens whose estimates are too close to
// tell apart are compared by the exact rule, so the result is always that rule's.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/noise.h"
#include "kernels/rules/number.h"
#include "kernels/rules/weight.h"

namespace logitd::cuda {

// Estimates are within 6e-5 of the exact key; this is safely more than twice that.
inline constexpr float kKeyMargin = 0x1p-11F;

using Winner = Entry;

__device__ __forceinline__ Winner NoWinner() { return {-1, 0}; }

// One draw of the planned row. The steps below take these few words and look up the rest, which
// would not fit in registers from one step to the next.
struct Dice {
  float highest;
  rules::Purpose purpose;
  int32_t draw;

  __device__ rules::Scale Scale() const { return Shared().plan.draw_scale.At(highest); }
  __device__ rules::Noise Noise() const { return Shared().plan.noise.For(purpose, draw); }
};

// Odds give a token's z. These are the weights themselves.
struct PlainOdds {
  // The highest score alone reaches this key, under the worst noise there is.
  static constexpr float kSureKey = -6;
  // How far Rough may exceed the scale's RoughLog2Weight.
  static constexpr float kSlack = 0;

  __device__ float Rough(const rules::Scale& scale, Entry entry) const {
    return scale.RoughLog2Weight(entry.score);
  }
  __device__ double Exact(const rules::Scale& scale, Entry entry) const {
    return scale.LogWeight(entry.score);
  }
};

// rules::Exponential, within a relative 2e-5.
__device__ __forceinline__ float RoughExponential(uint64_t bits) {
  const auto uniform = [](uint64_t x) { return static_cast<float>((x >> 11) | 1) * 0x1p-53F; };
  const float u = uniform(bits);
  const float series = u * fmaf(u, fmaf(u, fmaf(u, 0.25F, 1.0F / 3), 0.5F), 1.0F);
  return u < 0x1p-5F ? series : -__logf(uniform(~bits));
}

__device__ __forceinline__ float RoughLeast(uint64_t group_bits) {
  return RoughExponential(group_bits) * (1.0F / rules::kGroupSize);
}

__device__ __forceinline__ float RoughGumbel(const rules::Noise& noise, int32_t token) {
  const uint64_t group_bits = noise.GroupBits(token >> rules::kGroupBits);
  const float own = RoughExponential(noise.TokenBits(token));
  const bool is_least = token % rules::kGroupSize == rules::LeastPosition(group_bits);
  return -__log2f(RoughLeast(group_bits) + (is_least ? 0 : own));
}

template <typename Odds>
__device__ __forceinline__ float RoughKey(const Odds& odds, Dice dice, Entry entry) {
  return odds.Rough(dice.Scale(), entry) + RoughGumbel(dice.Noise(), entry.token);
}

// -inf if the estimate is below `needed`.
template <typename Odds>
__device__ __noinline__ double ExactKey(Odds odds, Dice dice, Entry entry, float needed) {
  if (!(RoughKey(odds, dice, entry) >= needed)) return -rules::kInfinity;
  return odds.Exact(dice.Scale(), entry) + dice.Noise().Gumbel(entry.token);
}

// Applies the exact rule to every token at or above `floor` whose estimate is `needed` or more.
// For near ties, and for rows that were built to defeat the bounds.
template <typename Format, typename Odds>
__device__ __noinline__ Winner DrawExactly(Source<Format> source, float floor, float needed,
                                           Odds odds, Dice dice) {
  rules::Contender best{-rules::kInfinity, INT32_MAX};
  float best_score = 0;
  source.ForEach(floor, [&](int32_t first_token, auto& scores) {
#pragma unroll 1
    for (int32_t token = first_token; token < first_token + CountOf(scores); ++token) {
      const float score = Pop(scores);
      if (!(score >= floor)) continue;
      const rules::Contender entrant{ExactKey(odds, dice, {token, score}, needed), token};
      if (entrant.key > -rules::kInfinity && entrant.Beats(best)) {
        best = entrant;
        best_score = score;
      }
    }
  });
  const bool is_best = best.key == BlockReduce<Highest>(best.key) && best.token != INT32_MAX;
  // By thread as well, since a row that changes under the kernel can list a token twice.
  const uint32_t place = is_best ? static_cast<uint32_t>(best.token) * kThreads + Thread() : ~0U;
  const uint32_t first = BlockReduce<Lowest>(place);
  if (first == ~0U) return NoWinner();
  return BlockShare(place == first, Winner{best.token, best_score});
}

struct Estimate {
  Winner winner;  // None if the estimates do not settle it.
  float key;      // The highest.
};

template <typename Odds>
__device__ __noinline__ Estimate EstimateFromList(int32_t count, float floor, Odds odds,
                                                  Dice dice) {
  Winner own = NoWinner();
  float best = -rules::kInfinity;
  float second = -rules::kInfinity;
  ForThreads(count, [&](int32_t i) {
    const Entry entry = Shared().list[i];
    if (!(entry.score >= floor)) return;
    const float key = RoughKey(odds, dice, entry);
    if (key > best) own = entry;
    second = fmaxf(second, fminf(key, best));
    best = fmaxf(best, key);
  });
  const float highest = BlockHighest(best);
  const bool is_close = best >= highest - kKeyMargin;
  if (__syncthreads_count(is_close) > 1) return {NoWinner(), highest};
  return {BlockShare(is_close, second >= highest - kKeyMargin ? NoWinner() : own), highest};
}

// A cell is a power of two of noise groups: just one, unless the row is very long.
__device__ __forceinline__ int CellBits(int32_t length) {
  return max(rules::kGroupBits, __clz(kNoiseCells - 1) - __clz(length - 1));
}

// Bounds the noise of each cell from above, in Shared().boosts. A barrier must follow.
__device__ __noinline__ inline void BoundNoise(Dice dice) {
  const int32_t length = Shared().row.length;
  const rules::Noise noise = dice.Noise();
  // The least E of a group is at least u / 64, and u at least the high word's share of it.
  const auto boost = [](uint32_t high_word) {
    return (32.0F + rules::kGroupBits) - __log2f(static_cast<float>(high_word) + 0x1p-21F);
  };
  const auto high = [](uint64_t bits) { return static_cast<uint32_t>(bits >> 32); };
  float* boosts = Shared().boosts;
  const int cell_bits = CellBits(length);
  const int32_t cells = ((length - 1) >> cell_bits) + 1;
  if (cell_bits == rules::kGroupBits) {
#pragma unroll 1
    for (int32_t pair = Thread(); 2 * pair < cells; pair += kThreads) {
      const rules::Noise::Pair bits = noise.GroupPair(pair);
      reinterpret_cast<float2*>(boosts)[pair] = {boost(high(bits.even)), boost(high(bits.odd))};
    }
    return;
  }
  const int pairs = 1 << (cell_bits - rules::kGroupBits - 1);
#pragma unroll 1
  for (int32_t cell = Thread(); cell < cells; cell += kThreads) {
    uint32_t least = ~0U;
#pragma unroll 1
    for (int pair = 0; pair < pairs; ++pair) {
      const rules::Noise::Pair bits = noise.GroupPair(cell * pairs + pair);
      least = min(least, min(high(bits.even), high(bits.odd)));
    }
    boosts[cell] = boost(least);
  }
}

// Reads the bounds of BoundNoise for a row's runs of tokens.
template <typename Format>
class Boosts {
 public:
  __device__ explicit Boosts(const Row& row)
      : head_(row.head),
        last_token_(row.length - 1),
        summary_bits_(row.span_bits + Format::kChunkBits),
        cell_bits_(CellBits(row.length)) {}

  // Of a run no longer than a cell: the cell whose noise may be higher.
  __device__ int32_t CellOf(int32_t first_token, int32_t count) const {
    const int32_t first = first_token >> cell_bits_;
    if (head_ == 0 || count == 1) return first;
    const int32_t last = min(first_token + count - 1, last_token_) >> cell_bits_;
    return Of(last) > Of(first) ? last : first;
  }

  __device__ int32_t CellOfSummary(int32_t index) const {
    return CellOf(head_ + (index << summary_bits_), 1 << summary_bits_);
  }

  static __device__ float Of(int32_t cell) { return Shared().boosts[cell]; }
  __device__ int GroupsPerCell() const { return 1 << (cell_bits_ - rules::kGroupBits); }

 private:
  int32_t head_;
  int32_t last_token_;
  int summary_bits_;
  int cell_bits_;
};

// A key that some token reaches. Each thread looks up the luckiest token of its most promising
// group. Those are a random 64th of all tokens, so on any row about 64 can still beat their best.
template <typename Format, typename Odds>
__device__ __noinline__ float ProbeKey(float floor, Odds odds, Dice dice) {
  const rules::Scale scale = dice.Scale();
  const Row& row = Shared().row;
  const Boosts<Format> boosts(row);
  int32_t best_cell = -1;
  float best_bound = Odds::kSureKey;
  ForThreads(row.summaries, [&](int32_t index) {
    const float summary = Shared().summaries[index];
    const int32_t cell = boosts.CellOfSummary(index);
    const float bound = scale.RoughLog2Weight(summary) + boosts.Of(cell);
    if (summary >= floor && bound > best_bound) {
      best_cell = cell;
      best_bound = bound;
    }
  });
  float key = Odds::kSureKey;
#pragma unroll 1
  for (int i = 0; best_cell >= 0 && i < boosts.GroupsPerCell(); ++i) {
    const int32_t group = best_cell * boosts.GroupsPerCell() + i;
    const uint64_t bits = dice.Noise().GroupBits(group);
    const int32_t token = group * rules::kGroupSize + rules::LeastPosition(bits);
    if (token >= row.length) break;
    const float score = UneditedScore<Format>(row, token);
    if (score >= floor)
      key = fmaxf(key, odds.Rough(scale, {token, score}) - __log2f(RoughLeast(bits)));
  }
  return BlockHighest(key);
}

// Lists the tokens whose z and noise bound come to `needed`, and returns how many there are.
template <typename Format>
__device__ __noinline__ int32_t ListContenders(float floor, float needed, Dice dice) {
  const rules::Scale scale = dice.Scale();
  const Boosts<Format> boosts(Shared().row);
  const auto contends = [&](float score, float boost) {
    return score >= floor && scale.RoughLog2Weight(score) >= needed - boost;
  };
  Source<Format>().ForWanted(
      [&](int32_t index, float summary) {
        return contends(summary, boosts.Of(boosts.CellOfSummary(index)));
      },
      [&](int32_t first_token, const auto& scores) {
        const float boost = boosts.Of(boosts.CellOf(first_token, CountOf(scores)));
        const auto test = [&](int32_t /*token*/, float score) { return contends(score, boost); };
        AppendToList(Choose(first_token, scores, test), first_token, scores);
      });
  return FinishClaims();
}

// Draws among the tokens at or above `floor`. A source that is not listed needs BoundNoise first,
// and costs the list its contents.
template <typename Format, typename Odds>
__device__ __forceinline__ Winner Draw(Source<Format> source, float floor, Odds odds, Dice dice) {
  const bool is_listed = source.IsListed();
  float reached = is_listed ? -rules::kInfinity : ProbeKey<Format>(floor, odds, dice);
  // If the contenders overflow the list, the best of those that fit rules out most of the others.
#pragma unroll 1
  for (int attempt = 0; attempt < 3; ++attempt) {
    const int32_t count =
        is_listed ? source.listed
                  : ListContenders<Format>(floor, reached - (kKeyMargin + Odds::kSlack), dice);
    const Estimate estimate = EstimateFromList(min(count, kListCapacity), floor, odds, dice);
    reached = fmaxf(reached, estimate.key);
    if (count > kListCapacity) continue;
    if (estimate.winner.token >= 0) return estimate.winner;
    source.listed = count;
    break;
  }
  return DrawExactly(source, floor, reached - kKeyMargin, odds, dice);
}

// The lowest token that has the highest score.
template <typename Format>
__device__ __noinline__ int32_t FindGreedy(float highest) {
  constexpr uint32_t kNone = ~0U;
  const Workspace& shared = Shared();
  uint32_t first_summary = kNone;
  ForThreads(shared.row.summaries, [&](int32_t index) {
    if (shared.summaries[index] == highest) {
      first_summary = min(first_summary, static_cast<uint32_t>(index));
    }
  });
  first_summary = BlockReduce<Lowest>(first_summary);

  uint32_t token = kNone;
  Source<Format>().ForWanted(
      [&](int32_t index, float /*summary*/) {
        return static_cast<uint32_t>(index) == first_summary;
      },
      [&](int32_t first_token, const auto& scores) {
        const auto is_highest = [&](int32_t /*token*/, float score) { return score >= highest; };
        if (const uint32_t chosen = Choose(first_token, scores, is_highest); chosen != 0) {
          token = min(token, static_cast<uint32_t>(first_token + __ffs(chosen) - 1));
        }
      });
  return static_cast<int32_t>(BlockReduce<Lowest>(token));
}

}  // namespace logitd::cuda
