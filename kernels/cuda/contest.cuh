// Finds the few tokens of a summarized slice that can win a draw.
//
// A group's least E bounds its noise, and a summary bounds a chunk's scores. The tokens that have
// those least E are a random 64th of all, so on any row about 64 can still beat the best of them.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/keys.cuh"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/summaries.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/noise.h"

namespace logitd::cuda {

// Among this member's unedited tokens at or above a floor. An Estimator has Of(entry) for a token's
// z, Bound(score) for the most that any token up to that score can have, its inverse ScoreAt(z),
// and the Unit() of score that adds 1 to z.
template <typename Format, typename Estimator>
class Contest {
 public:
  // The noise is the plan's, for this purpose and draw.
  __device__ Contest(const Row& row, float floor, Estimator estimator,
                     rules::Purpose purpose = rules::Purpose::kSample, int32_t draw = 0)
      : row_(row),
        summaries_(row),
        floor_(floor),
        estimator_(estimator),
        purpose_(purpose),
        draw_(draw) {}

  // Does what needs no scores, and gives the plan its noise.
  __device__ __forceinline__ void RollAhead(const rules::Coordinates& coordinates) {
    const int32_t pairs = Pairs(row_.begin);
    if (WarpId() * 32 >= pairs) return;
    const rules::Noise noise(coordinates);
    if (Thread() == 0) Shared().plan.noise = noise;
    ForThreads(pairs, [&](int32_t i) {
      const Values<Least, 2> least = Roll(noise, row_.begin, i);
      if (!IsProbedAhead() || i >= kThreads) return;
#pragma unroll
      for (int odd = 0; odd < 2; ++odd) {
        const int32_t token = LuckiestOf(row_.begin, 2 * i + odd, least.of[odd]);
        boosts_[odd] = least.of[odd].Boost();
        if (token < row_.length) lucky_[odd] = {row_, token};
      }
    });
  }

  // Calls visit(key, entry) for at least the tokens that can rival both `reached` and the best of
  // the row, and returns a key that is `reached` or some token's that is higher. After RollAhead it
  // needs the whole team. Costs the list its contents.
  template <bool kIsRolledAhead = false, typename Visit>
  __device__ __forceinline__ float Run(float reached, Visit visit) const {
    if (kIsRolledAhead) {
#pragma unroll
      for (int odd = 0; odd < 2; ++odd) {
        reached = MaxOrNan(reached, estimator_.Bound(lucky_[odd].Get(row_).score) + boosts_[odd]);
      }
    }
#pragma unroll 1
    for (int32_t first = row_.begin; true; first += kStretchChunks) {
      const bool is_ahead = kIsRolledAhead && first == row_.begin;
      const int32_t end = min(first + kStretchChunks, row_.end);
      const bool has_head = first == row_.begin && row_.own_head > 0;
      const bool has_tail = end == row_.end && row_.own_edges > row_.own_head;
      if (Thread() == 0) Shared().contest.contenders = (has_head ? 1 : 0) + (has_tail ? 1 : 0);

      // Bound the winner's key, unless so few chunks reach the floor that all can be tried.
      uint32_t slots = kIsRolledAhead ? OwnSlots(row_, first) : summaries_.Reaching(first, floor_);
      bool is_rolled = true;
      if (!kIsRolledAhead || !IsProbedAhead()) {
        is_rolled = __syncthreads_count(slots != 0) > kFewContenders || kIsRolledAhead;
        if (is_rolled) reached = MaxOrNan(reached, Probe(first, end, is_ahead));
      }
      if (is_rolled) {
        reached = HighestOf(is_ahead ? Crew::OfTeam() : Crew::OfBlock(), reached);
        // Such a key settles nothing.
        slots = kIsRolledAhead && !rules::IsFinite(reached)
                    ? 0
                    : Sift(first, slots, KeyToRival(reached));
      }

      // Contenders are chunks, counted from the one before the stretch. The tokens before and after
      // the row's chunks count as a chunk each.
      uint16_t* contenders = Shared().contenders;
      if (Thread() == 0 && has_head) contenders[0] = 0;
      if (Thread() == 0 && has_tail) contenders[has_head ? 1 : 0] = end - first + 1;
      if (slots != 0) {
        uint16_t* next = contenders + ClaimPlaces(&Shared().contest.contenders, __popc(slots));
        while (slots != 0) *next++ = TakeBit(slots) * kThreads + Thread() + 1;
      }
      __syncthreads();
      Evaluate(first, is_rolled, KeyToRival(reached), visit);
      if (end == row_.end) return reached;
      __syncthreads();
    }
  }

 private:
  // log2 of the chunks of a group, and of a pair of them.
  static constexpr int kGroupChunkBits = rules::kGroupBits - Format::kChunkBits;
  static constexpr int kPairChunkBits = kGroupChunkBits + 1;
  static constexpr int kGroupsPerSlot = kThreads >> kGroupChunkBits;

  __device__ rules::Noise Noise() const { return Shared().plan.noise.For(purpose_, draw_); }

  // Those of a stretch, and the next if its last chunk or the row's tail may reach into that.
  __device__ int32_t Pairs(int32_t first) const {
    return ((min(first + kStretchChunks, row_.end) + 1) >> kPairChunkBits) -
           (first >> kPairChunkBits) + 1;
  }

  // Where a thread has one pair, it needs no summaries to choose what to look up.
  __device__ bool IsProbedAhead() const {
    return row_.end - row_.begin <= kThreads << kPairChunkBits;
  }

  __device__ __forceinline__ Values<Least, 2> Roll(const rules::Noise& noise, int32_t first,
                                                   uint32_t i) const {
    const rules::Noise::Pair bits = noise.GroupPair((first >> kPairChunkBits) + i);
    const Least even = Least::Of(bits.even);
    const Least odd = Least::Of(bits.odd);
    auto& contest = Shared().contest;
    reinterpret_cast<float2*>(contest.exponentials)[i] = {even.exponential, odd.exponential};
    reinterpret_cast<uint16_t*>(contest.positions)[i] = even.position | odd.position << 8;

    const float unit = estimator_.Unit();
    const uint32_t lifts = Bf16::RoundUp(even.Boost() * unit, odd.Boost() * unit);
    const uint32_t slot = 2 * i / kGroupsPerSlot;
    const uint32_t column = 2 * i % kGroupsPerSlot;
    const auto lift_at = [](uint32_t slot, uint32_t column) -> uint16_t& {
      return reinterpret_cast<uint16_t*>(LiftsOf(slot / kTileSlots) + column)[slot % kTileSlots];
    };
    if (slot < 32) {
      lift_at(slot, column) = lifts;
      lift_at(slot, column + 1) = lifts >> 16;
    }
    if (column == 0 && slot > 0) lift_at(slot - 1, kGroupsPerSlot) = lifts;
    return {{even, odd}};
  }

  // A lift is the most that noise adds to a group's scores. They lie as the summaries do, and each
  // slot's are followed by the first of the next.
  static __device__ uint2* LiftsOf(int tile) {
    return Shared().contest.lifts + tile * (kGroupsPerSlot + 1);
  }

  // The group is counted from the stretch's first.
  static __device__ int32_t LuckiestOf(int32_t first, int32_t group, const Least& least) {
    return (first << Format::kChunkBits) + group * rules::kGroupSize + least.position;
  }

  static __device__ Least LeastAt(int32_t group) {
    return {Shared().contest.exponentials[group], Shared().contest.positions[group]};
  }

  static __device__ Least LeastOf(int32_t first, int32_t token) {
    return LeastAt((token >> rules::kGroupBits) - (first >> kGroupChunkBits));
  }

  // Each thread looks up the most promising of its groups' luckiest tokens, and returns its key.
  __device__ __forceinline__ float Probe(int32_t first, int32_t end, bool is_rolled) const {
    float best_bound = -rules::kInfinity;
    float best_boost = 0;
    int32_t best_token = -1;
    ForThreads(Pairs(first), [&](int32_t i) {
      const int32_t id = first + (i << kPairChunkBits);
      const Values<Least, 2> pair = is_rolled
                                        ? Values<Least, 2>{{LeastAt(2 * i), LeastAt(2 * i + 1)}}
                                        : Roll(Noise(), first, i);
      if (id + (1 << kPairChunkBits) > end) return;
#pragma unroll
      for (int odd = 0; odd < 2; ++odd) {
        const Least least = pair.of[odd];
        const int32_t token = LuckiestOf(first, 2 * i + odd, least);
        const float summary = summaries_.Of(max((token - row_.head) >> Format::kChunkBits, first));
        const float bound = estimator_.Bound(summary) + least.Boost();
        if (summary >= floor_ && bound > best_bound) {
          best_bound = bound;
          best_boost = least.Boost();
          best_token = token;
        }
      }
    });
    if (best_token < 0) return -rules::kInfinity;
    const Entry entry{best_token, UneditedScore<Format>(row_, best_token)};
    return entry.score >= floor_ ? estimator_.Of(entry) + best_boost : -rules::kInfinity;
  }

  // Of this thread's slots, those whose chunks may have a key of `needed`.
  __device__ __forceinline__ uint32_t Sift(int32_t first, uint32_t slots, float needed) const {
    // Rounding is monotonic, so a sum that reaches the mark still does when both are in bf16.
    const float mark = fmaxf(estimator_.ScoreAt(KeyToRival(needed)), Bf16::kLowest);
    const float rounded_mark = __bfloat162float(__float2bfloat16_rd(mark));
    // Where the row has a head, a chunk may reach into the next group.
    const int32_t offset = FirstToken<Format>(row_, Thread());
    const int first_column = offset >> rules::kGroupBits;
    const int last_column = (offset + Format::kPerChunk - 1) >> rules::kGroupBits;
    return summaries_.Reaching(first, slots, rounded_mark, [&](int tile, uint2 summaries) {
      const uint2 own = LiftsOf(tile)[first_column];
      const uint2 next = LiftsOf(tile)[last_column];
      return uint2{Bf16::AddPairs(summaries.x, Bf16::MaxPair(own.x, next.x)),
                   Bf16::AddPairs(summaries.y, Bf16::MaxPair(own.y, next.y))};
    });
  }

  // A thread takes a token at a time. If that would be many turns, it first looks at their scores.
  template <typename Visit>
  __device__ __forceinline__ void Evaluate(int32_t first, bool is_rolled, float needed,
                                           Visit visit) const {
    const int32_t count = Shared().contest.contenders << Format::kChunkBits;
    const auto token_at = [&](int32_t i) {
      const int32_t id = first - 1 + Shared().contenders[i >> Format::kChunkBits];
      return FirstToken<Format>(row_, id) + (i & (Format::kPerChunk - 1));
    };
    const auto may_win = [&](int32_t i) {
      const int32_t token = min(max(token_at(min(i, count - 1)), 0), row_.length - 1);
      const float score = UneditedScore<Format>(row_, token);
      const float boost = LeastOf(first, token).Boost();
      return score >= floor_ && !(is_rolled && estimator_.Bound(score) + boost < needed);
    };
#pragma unroll 1
    for (int32_t base = Thread(); base < count; base += 32 * kThreads) {
      uint32_t turns = TurnsBelow(count - base);
      if (count > 2 * kThreads) [[unlikely]] {
        turns = BitsWhere<4>(turns, [&](int from) {
          uint32_t bits = 0;
#pragma unroll
          for (int i = 0; i < 4; ++i) bits |= may_win(base + (from + i) * kThreads) ? 1U << i : 0;
          return bits;
        });
      }
      while (turns != 0) {
        const int32_t token = token_at(base + TakeBit(turns) * kThreads);
        if (token < 0 || token >= row_.length) continue;
        const Lookup<Format> lookup(row_, token);
        const Least least = is_rolled ? LeastOf(first, token) : LeastAround(Noise(), token);
        const float gumbel = least.Gumbel(Noise(), token);
        const Entry entry = lookup.Get(row_);
        visit(entry.score >= floor_ ? estimator_.Of(entry) + gumbel : -rules::kInfinity, entry);
      }
    }
  }

  const Row& row_;
  Summaries summaries_;
  float floor_;
  Estimator estimator_;
  rules::Purpose purpose_;
  int32_t draw_;
  // The luckiest tokens of one pair of groups.
  Lookup<Format> lucky_[2];
  float boosts_[2] = {};
};

}  // namespace logitd::cuda
