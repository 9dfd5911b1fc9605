// The draw: the kept token with the highest z + g.
//
// Keys are estimated in f32 and in bits, not nats. Only tokens whose estimates are too close to
// tell apart are compared by the exact rule, so the result is always that rule's.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/list.cuh"
#include "kernels/cuda/summarize.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/noise.h"
#include "kernels/rules/number.h"
#include "kernels/rules/weight.h"

namespace logitd::cuda {

// Estimates are within 6e-5 of the exact key; this is safely more than twice that.
inline constexpr float kKeyMargin = 0x1p-11F;

using Winner = Entry;  // Token -1 if nothing contended.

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
  return u < 0x1p-5F ? series : -static_cast<float>(rules::kLn2) * RoughLog2(uniform(~bits));
}

__device__ __forceinline__ float RoughLeast(uint64_t group_bits) {
  return RoughExponential(group_bits) * (1.0F / rules::kGroupSize);
}

__device__ __forceinline__ float RoughGumbel(const rules::Noise& noise, int32_t token) {
  const uint64_t group_bits = noise.GroupBits(token >> rules::kGroupBits);
  const float own = RoughExponential(noise.TokenBits(token));
  const bool is_least = token % rules::kGroupSize == rules::LeastPosition(group_bits);
  return -RoughLog2(RoughLeast(group_bits) + (is_least ? 0 : own));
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
__device__ __noinline__ Winner DrawExactly(Source<Format> source, Crew crew, float floor,
                                           float needed, Odds odds, Dice dice) {
  rules::Contender best{-rules::kInfinity, INT32_MAX};
  float best_score = 0;
  source.ForEach(InList(), floor, [&](int32_t first_token, auto& scores) {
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
  const bool is_best = best.key == Reduce<Highest>(crew, best.key) && best.token != INT32_MAX;
  const uint64_t own = (static_cast<uint64_t>(best.token) << 32) | __float_as_uint(best_score);
  const uint64_t first = Reduce<Lowest>(crew, is_best ? own : ~uint64_t{0});
  return {static_cast<int32_t>(first >> 32), __uint_as_float(static_cast<uint32_t>(first))};
}

// The two highest estimates among some entries, and the entry that has the first.
struct Leaders {
  Entry first{-1, 0};
  float best = -rules::kInfinity;
  float second = -rules::kInfinity;  // +inf if some entries were left out.

  __device__ void Enter(float key, Entry entry) {
    if (key > best) first = entry;
    second = fmaxf(second, fminf(key, best));
    best = fmaxf(best, key);
  }

  __device__ void Merge(const Leaders& other) {
    Enter(other.best, other.first);
    second = fmaxf(second, other.second);
  }

  __device__ Leaders OfWarp() const {
    const float highest = WarpHighest(best);
    const int lane = __ffs(static_cast<int>(__ballot_sync(kAllLanes, best == highest))) - 1;
    return {{__shfl_sync(kAllLanes, first.token, lane), __shfl_sync(kAllLanes, first.score, lane)},
            highest,
            WarpHighest(LaneId() == lane ? second : fmaxf(best, second))};
  }

  __device__ bool IsSettled() const { return second < best - kKeyMargin; }
};

// Over the lists of a crew, each of which holds `count` entries if `capacity` allows.
template <typename Odds>
__device__ __noinline__ Leaders EstimateFromLists(Crew crew, int32_t count, int32_t capacity,
                                                  float floor, Odds odds, Dice dice) {
  Leaders own{.second = count > capacity ? rules::kInfinity : -rules::kInfinity};
  if (WarpId() * 32 < count) {
    ForThreads(min(count, capacity), [&](int32_t i) {
      const Entry entry = Shared().list[i];
      if (entry.score >= floor) own.Enter(RoughKey(odds, dice, entry), entry);
    });
    own = own.OfWarp();
  }
  return Exchange(crew, own, [](const Posts<Leaders>& posts) {
    Leaders all;
    posts.ForOwn([&](const Leaders& other) { all.Merge(other); });
    return all.OfWarp();
  });
}

// Upper bounds on the noise of this member's tokens: a boost for each cell of the row, a cell being
// as many noise groups as a summary spans.
template <typename Format>
class Boosts {
 public:
  __device__ explicit Boosts(const Row& row)
      : is_aligned_(row.head == 0),
        last_token_(row.length - 1),
        cell_bits_(row.span_bits + Format::kChunkBits) {}

  // The least E of a group is at least u / 64, and u at least its high word's share.
  static __device__ float OfGroup(uint64_t bits) {
    const auto high_word = static_cast<float>(static_cast<uint32_t>(bits >> 32));
    return (32.0F + rules::kGroupBits) - RoughLog2(high_word + 0x1p-21F);
  }

  // For a run of tokens no longer than a cell.
  __device__ float Of(int32_t first_token, int32_t count) const {
    const float* boosts = Shared().boosts;
    const float first = boosts[first_token >> cell_bits_];
    if (is_aligned_ || count == 1) return first;
    return fmaxf(first, boosts[min(first_token + count - 1, last_token_) >> cell_bits_]);
  }

  __device__ int cell_bits() const { return cell_bits_; }

 private:
  bool is_aligned_;
  int32_t last_token_;
  int cell_bits_;
};

// Fills in the boosts, and returns a key that some token reaches. For that, each thread looks up
// the luckiest token of its most promising group. Those are a random 64th of all tokens, so on any
// row about 64 can still beat their best.
template <typename Format, typename Odds>
__device__ __noinline__ float BoundKeys(float floor, Odds odds, Dice dice) {
  constexpr int kPairBits = rules::kGroupBits + 1;
  Workspace& shared = Shared();
  const Row& row = shared.row;
  const rules::Scale scale = dice.Scale();
  const int groups_bits = Boosts<Format>(row).cell_bits() - rules::kGroupBits;
  if (groups_bits > 0) {
    ForThreads(kMaxSummaries, [&](int i) { shared.boosts[i] = 0; });
    __syncthreads();
  }

  // Edits can be anywhere. Other tokens are within a chunk of the slice.
  const bool needs_all = row.overlay.edit_count > 0;
  const int32_t begin = needs_all ? 0 : row.begin << Format::kChunkBits;
  const int32_t end = min(row.length, needs_all ? INT32_MAX : FirstToken<Format>(row, row.end + 1));
  const int32_t first_summary = row.begin >> row.span_bits;
  const int32_t summaries = row.Summaries();
  float best_bound = Odds::kSureKey;
  int32_t best_group = -1;
  uint64_t best_bits = 0;
  const auto consider = [&](int32_t group, uint64_t bits) {
    const float boost = Boosts<Format>::OfGroup(bits);
    const int32_t cell = group >> groups_bits;
    if (groups_bits == 0) {
      shared.boosts[cell] = boost;
    } else {
      AtomicRaise(shared.boosts[cell], boost);
    }
    const int32_t index = cell - first_summary;
    const float summary = index >= 0 && index < summaries ? shared.summaries[index] : NAN;
    const float bound = scale.RoughLog2Weight(summary) + boost;
    if (summary >= floor && bound > best_bound) {
      best_bound = bound;
      best_group = group;
      best_bits = bits;
    }
  };
#pragma unroll 1
  for (int32_t pair = (begin >> kPairBits) + Thread(); (pair << kPairBits) < end;
       pair += kThreads) {
    const rules::Noise::Pair bits = dice.Noise().GroupPair(pair);
    consider(2 * pair, bits.even);
    consider(2 * pair + 1, bits.odd);
  }

  float key = Odds::kSureKey;
  const int32_t token = best_group * rules::kGroupSize + rules::LeastPosition(best_bits);
  if (best_group >= 0 && token < row.length) {
    const Entry entry{token, UneditedScore<Format>(row, token)};
    const float gumbel = -RoughLog2(RoughLeast(best_bits));
    if (entry.score >= floor) key = fmaxf(key, odds.Rough(scale, entry) + gumbel);
  }
  return HighestOf(Crew::OfBlock(), key);
}

// The boosts are in the bins' place, so contenders share the list with their own landing.
inline constexpr int kContenderCapacity = kListCapacity / 2;

// Lists this member's tokens whose z and boost come to `needed`, and returns how many there are.
// At -inf the boosts have no effect, whatever they hold.
template <typename Format>
__device__ __noinline__ int32_t ListContenders(float floor, float needed, Dice dice) {
  const Boosts<Format> boosts(Shared().row);
  const float temperature = Shared().plan.Real(kTemperature);
  const auto least_score = [&](float boost) {
    const float log_weight = (needed - boost) * static_cast<float>(rules::kLn2);
    return fmaxf(floor, __fmaf_rd(log_weight, temperature, dice.highest));
  };
  Source<Format>().ForWanted(
      Landing<2>(Shared().list + kContenderCapacity + kListSlack),
      [&](int32_t first_token, float summary) {
        return summary >= least_score(boosts.Of(first_token, 1 << boosts.cell_bits()));
      },
      [&](int32_t first_token, const auto& scores) {
        const float least = least_score(boosts.Of(first_token, CountOf(scores)));
        Append(Shared().list, kContenderCapacity, first_token, scores,
               [least](int32_t /*token*/, float score) { return score >= least; });
      });
  return FinishList(Crew::OfBlock());
}

// Whether so few of this member's tokens can reach the floor that it need not bound their noise.
template <typename Format>
__device__ __forceinline__ bool HasFewAtOrAbove(float floor) {
  const Row& row = Shared().row;
  if (floor == rules::kLowest && !row.overlay.mask.present) return false;
  int32_t summaries = 0;
  ForThreads(row.Summaries(),
             [&](int32_t i) { summaries += Shared().summaries[i] >= floor ? 1 : 0; });
  summaries = Reduce<Add>(Crew::OfBlock(), summaries);
  return (summaries << (row.span_bits + Format::kChunkBits)) + row.overlay.edit_count <=
         kFewContenders;
}

// Draws among the tokens at or above `floor`. A source that is not listed costs the list its
// contents.
template <typename Format, typename Odds>
__device__ __forceinline__ Winner Draw(Source<Format> source, float floor, Odds odds, Dice dice) {
  const bool is_listed = source.IsListed();
  const bool is_bounded = !is_listed && !HasFewAtOrAbove<Format>(floor);
  float reached = is_bounded ? BoundKeys<Format>(floor, odds, dice) : -rules::kInfinity;
  // If the contenders overflow the list, the best of those that fit rules out most of the others.
#pragma unroll 1
  for (int attempt = 0; attempt < 3; ++attempt) {
    const float needed = is_bounded ? reached - (kKeyMargin + Odds::kSlack) : -rules::kInfinity;
    const int32_t count = is_listed ? source.listed : ListContenders<Format>(floor, needed, dice);
    const Leaders leaders = EstimateFromLists(
        source.crew(), count, is_listed ? count : kContenderCapacity, floor, odds, dice);
    if (leaders.IsSettled()) return leaders.first;
    reached = fmaxf(reached, leaders.best);
    if (leaders.second < rules::kInfinity) {
      return DrawExactly<Format>({count}, source.crew(), floor, leaders.best - kKeyMargin, odds,
                                 dice);
    }
  }
  return DrawExactly(source, source.crew(), floor, reached - kKeyMargin, odds, dice);
}

// The lowest token that has the highest score.
template <typename Format>
__device__ __noinline__ int32_t FindGreedy(float highest) {
  uint32_t token = ~0U;
  Source<Format>().ForEach(InList(), highest, [&](int32_t first_token, const auto& scores) {
    const auto is_highest = [&](int32_t /*token*/, float score) { return score >= highest; };
    if (const uint32_t chosen = Choose(first_token, scores, is_highest); chosen != 0) {
      token = min(token, static_cast<uint32_t>(first_token + __ffs(static_cast<int>(chosen)) - 1));
    }
  });
  return static_cast<int32_t>(Reduce<Lowest>(Crew::OfTeam(), token));
}

}  // namespace logitd::cuda
