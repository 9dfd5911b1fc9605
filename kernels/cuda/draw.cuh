// The draw: the kept token with the highest z + g.
//
// Only tokens whose estimates are too close to tell apart are compared by the exact rule, so the
// result is always that rule's.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/contest.cuh"
#include "kernels/cuda/keys.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/noise.h"
#include "kernels/rules/number.h"
#include "kernels/rules/weight.h"

namespace logitd::cuda {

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
  // The winner nearly always reaches this key.
  static constexpr float kLikelyKey = -kLikelyShortfall;
  // How far Rough may exceed the scale's RoughLog2Weight.
  static constexpr float kSlack = 0;

  __device__ float Rough(const rules::Scale& scale, Entry entry) const {
    return scale.RoughLog2Weight(entry.score);
  }
  __device__ double Exact(const rules::Scale& scale, Entry entry) const {
    return scale.LogWeight(entry.score);
  }
};

template <typename Odds>
struct FromHighest {
  Odds odds;
  rules::Scale scale;

  // A larger unit only makes the scores below the highest look better.
  __device__ float Unit() const {
    return fmaxf(Shared().plan.Real(kTemperature), 0x1p-60F) * static_cast<float>(rules::kLn2);
  }
  __device__ float ScoreAt(float z) const {
    return __fmaf_rd(z - Odds::kSlack, Unit(), scale.highest());
  }
  __device__ float Bound(float score) const { return scale.RoughLog2Weight(score) + Odds::kSlack; }
  __device__ float Of(Entry entry) const { return odds.Rough(scale, entry); }
};

template <typename Odds>
__device__ __forceinline__ float RoughKey(const Odds& odds, Dice dice, Entry entry) {
  const rules::Noise noise = dice.Noise();
  return odds.Rough(dice.Scale(), entry) +
         LeastAround(noise, entry.token).Gumbel(noise, entry.token);
}

// Calls visit(key, entry) for this member's tokens within the bounds that can rival `reached`
// and the best of the row, and returns a key that no other can rival.
template <typename Format, typename Odds, typename Visit>
__device__ __forceinline__ float ForContenders(Source<Format> source, Bounds bounds, float reached,
                                               Odds odds, Dice dice, Visit visit) {
  const FromHighest<Odds> estimator{odds, dice.Scale()};
  const auto try_alone = [&](int32_t token, const float(&score)[1]) {
    if (!(score[0] >= bounds.floor)) return;
    KeepInLoop();
    const rules::Noise noise = dice.Noise();
    const Least least = LeastAround(noise, token);
    if (estimator.Bound(score[0]) + least.Boost() < KeyToRival(reached)) return;
    visit(estimator.Of({token, score[0]}) + least.Gumbel(noise, token), {token, score[0]});
  };
  if (source.IsListed()) {
    ForThreads(source.listed,
               [&](int32_t i) { try_alone(Shared().list[i].token, {Shared().list[i].score}); });
    return reached;
  }
  const Row& row = Shared().row;
  reached = Contest<Format, FromHighest<Odds>>(row, bounds, estimator, dice.purpose, dice.draw)
                .Run(reached, visit);
  VisitEdits(row.overlay, Thread(), try_alone);
  return reached;
}

// This thread's part of a draw.
template <typename Format, typename Odds>
__device__ __forceinline__ Leaders Estimate(Source<Format> source, Bounds bounds, Odds odds,
                                            Dice dice) {
  Leaders own;
  const float reached = ForContenders(source, bounds, Odds::kLikelyKey, odds, dice,
                                      [&](float key, Entry entry) { own.Enter(key, entry); });
  own.AllowFor(reached);
  return own;
}

template <typename Odds>
__device__ __noinline__ double ExactKey(Odds odds, Dice dice, Entry entry) {
  return odds.Exact(dice.Scale(), entry) + dice.Noise().Gumbel(entry.token);
}

// Applies the exact rule to the tokens that can rival an estimate.
template <typename Format, typename Odds>
__device__ __noinline__ Winner DrawExactly(Source<Format> source, float floor, float best_estimate,
                                           Odds odds, Dice dice) {
  rules::Contender best{-rules::kInfinity, INT32_MAX};
  float best_score = 0;
  ForContenders(source, {floor, floor}, best_estimate, odds, dice, [&](float key, Entry entry) {
    if (!(entry.score >= floor && key >= KeyToRival(best_estimate))) return;
    const rules::Contender entrant{ExactKey(odds, dice, entry), entry.token};
    if (entrant.key > -rules::kInfinity && entrant.Beats(best)) {
      best = entrant;
      best_score = entry.score;
    }
  });
  const Crew crew = source.crew();
  const bool is_best = best.key == Reduce<Highest>(crew, best.key) && best.token != INT32_MAX;
  const uint64_t own = (static_cast<uint64_t>(best.token) << 32) | __float_as_uint(best_score);
  const uint64_t first = Reduce<Lowest>(crew, is_best ? own : ~uint64_t{0});
  return {static_cast<int32_t>(first >> 32), __uint_as_float(static_cast<uint32_t>(first))};
}

// Draws among the tokens at or above `floor`. A source that is not listed costs the list its
// contents.
template <typename Format, typename Odds>
__device__ __noinline__ Winner Draw(Source<Format> source, float floor, Odds odds, Dice dice) {
  const Leaders leaders = Estimate(source, {floor, floor}, odds, dice).OfCrew(source.crew());
  return leaders.IsSettled() ? leaders.first : DrawExactly(source, floor, leaders.best, odds, dice);
}

// The lowest token that has the highest score.
template <typename Format>
__device__ __forceinline__ int32_t FindGreedy(float highest) {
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
