// Finds the few tokens of a summarized slice that can win a draw.
//
// A group's least E bounds its noise, and a summary bounds a chunk's scores. The tokens that have
// those least E are a random 64th of all, so on any row about 64 can still beat the best of them.
#pragma once

#include <cuda_bf16.h>

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/keys.cuh"
#include "kernels/cuda/lifts.cuh"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/summaries.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/noise.h"

namespace logitd::cuda {

// Among this member's unedited tokens at or above a floor. Only those that are sure to be kept rule
// others out, so the result still serves if the cut turns out to be higher.
//
// An Estimator has Of(entry) for a token's z, ScoreAt(z) for a score that every token with that z
// reaches, and the Unit() of score that adds 1 to z.
template <typename Format, typename Estimator>
class Contest {
 public:
  // The noise is the plan's, for this purpose and draw.
  __device__ Contest(const Row& row, Bounds bounds, Estimator estimator,
                     rules::Purpose purpose = rules::Purpose::kSample, int32_t draw = 0)
      : row_(row),
        summaries_(row),
        bounds_(bounds),
        estimator_(estimator),
        purpose_(purpose),
        draw_(draw) {}

  // Does what needs no scores, and gives the plan its noise. With no summaries to go by, a thread
  // picks the lucky tokens of its pair of groups or, of several pairs, the luckiest.
  __device__ __forceinline__ void RollAhead(const rules::Coordinates& coordinates) {
    const int32_t pairs = Pairs(row_.begin);
    if (WarpId() * 32 >= pairs) return;
    const rules::Noise noise(coordinates);
    if (Thread() == 0) Shared().plan.noise = noise;
    ForThreads(pairs, [&](int32_t i) {
      const auto [even, odd] = Lifts<Format>::Roll(noise, estimator_.Unit(), row_.begin, i).of;
      if (even.boost > picks_[0].boost) picks_[0] = even;
      if (odd.boost > picks_[1].boost) picks_[1] = odd;
    });
    if (pairs <= kThreads + 1) return;
    if (picks_[1].boost > picks_[0].boost) picks_[0] = picks_[1];
    picks_[1] = picks_[0];
  }

  // Calls visit(key, entry) for at least the tokens that can rival both `reached` and the best of
  // the row, and returns a key that is `reached` or some token's that is higher. After RollAhead it
  // needs the whole team. Costs the list its contents.
  template <bool kIsRolledAhead = false, typename Visit>
  __device__ __forceinline__ float Run(float reached, Visit visit) const {
#pragma unroll 1
    for (int32_t first = row_.begin; true; first += kHeatChunks) {
      const bool is_ahead = kIsRolledAhead && first == row_.begin;
      const int32_t end = min(first + kHeatChunks, row_.end);
      const bool has_head = first == row_.begin && row_.own_head > 0;
      const bool has_tail = end == row_.end && row_.own_edges > row_.own_head;
      if (Thread() == 0) Shared().contest.contenders = (has_head ? 1 : 0) + (has_tail ? 1 : 0);

      // Bound the winner's key, unless so few chunks reach the floor that all can be tried.
      uint32_t slots = Allowed<kIsRolledAhead>(first);
      const bool is_rolled = is_ahead || !AreFew<kIsRolledAhead>(first, end, slots);
      float mark = 0;
      if (is_rolled) {
        reached = MaxOrNan(reached, is_ahead ? ProbePicks() : RollAndProbe(first, end));
        reached = HighestOf(is_ahead ? Crew::OfTeam() : Crew::OfBlock(), reached);
        // Such a key settles nothing.
        if (kIsRolledAhead && !rules::IsFinite(reached)) return reached;
        mark = MarkFor(reached);
      }

      // List the chunks that contend. The tokens before and after all chunks count as one each.
      if (Thread() == 0 && has_head) Shared().contenders[0] = -1;
      if (Thread() == 0 && has_tail) Shared().contenders[has_head ? 1 : 0] = end;
#pragma unroll 1
      for (int32_t from = first;;) {
        if (is_rolled) slots = Sift(first, from, slots, mark);
        Enter(from, slots);
        if ((from += kStretchChunks) >= end) break;
        slots = Allowed<kIsRolledAhead>(from);
      }
      __syncthreads();
      Evaluate(first, first - (has_head ? 1 : 0), end + (has_tail ? 1 : 0), is_rolled, mark, visit);
      if (end == row_.end) return reached;
      __syncthreads();
    }
  }

 private:
  __device__ rules::Noise Noise() const { return Shared().plan.noise.For(purpose_, draw_); }

  __device__ int32_t Pairs(int32_t first) const {
    return Lifts<Format>::PairsOf(min(row_.end - first, kHeatChunks));
  }

  template <bool kHasNoFloor>
  __device__ __forceinline__ uint32_t Allowed(int32_t from) const {
    return kHasNoFloor ? OwnSlots(row_, from) : summaries_.Reaching(from, bounds_.floor);
  }

  // A barrier. The slots are those of the first stretch.
  template <bool kHasNoFloor>
  __device__ __forceinline__ bool AreFew(int32_t first, int32_t end, uint32_t slots) const {
#pragma unroll 1
    while ((first += kStretchChunks) < end) slots |= Allowed<kHasNoFloor>(first);
    return __syncthreads_count(slots != 0) <= kFewContenders && !kHasNoFloor;
  }

  __device__ __forceinline__ float KeyOf(const Lucky& lucky) const {
    const Lookup<Format> lookup(row_, min(lucky.token, row_.length - 1));
    const Entry entry = lookup.Get(row_);
    const bool counts = (lucky.token < row_.length) & (entry.score >= bounds_.sure);
    return counts ? estimator_.Of(entry) + lucky.boost : -rules::kInfinity;
  }

  __device__ __forceinline__ float ProbePicks() const {
    if (picks_[0].token >= row_.length) return -rules::kInfinity;
    return MaxOrNan(KeyOf(picks_[0]), KeyOf(picks_[1]));
  }

  // Each thread looks up the most promising of its groups' lucky tokens, and returns its key.
  __device__ __forceinline__ float RollAndProbe(int32_t first, int32_t end) const {
    float best_reach = -rules::kInfinity;
    Lucky best;
    ForThreads(Pairs(first), [&](int32_t i) {
      const auto pair = Lifts<Format>::Roll(Noise(), estimator_.Unit(), first, i);
#pragma unroll
      for (const Lucky& lucky : pair.of) {
        const int32_t chunk = max((lucky.token - row_.head) >> Format::kChunkBits, first);
        const float summary = summaries_.Of(chunk);
        const float reach = fmaf(lucky.boost, estimator_.Unit(), summary);
        if ((chunk < end) & (summary >= bounds_.sure) & (reach > best_reach)) {
          best_reach = reach;
          best = lucky;
        }
      }
    });
    return best.token < row_.length ? KeyOf(best) : -rules::kInfinity;
  }

  // What a score and its lift must add up to, to rival a key. Rounding is monotonic, so a sum that
  // reaches the mark still does when both are in bf16. The margin is doubled for the change of
  // unit.
  __device__ float MarkFor(float key) const {
    const float mark = fmaxf(estimator_.ScoreAt(KeyToRival(KeyToRival(key))), Bf16::kLowest);
    return __bfloat162float(__float2bfloat16_rd(mark));
  }

  // Narrows this thread's slots of the stretch from a chunk on.
  __device__ __forceinline__ uint32_t Sift(int32_t first, int32_t from, uint32_t slots,
                                           float mark) const {
    const int first_tile = static_cast<uint32_t>(from - first) / kTileChunks;
    return summaries_.Reaching(from, slots, mark, [&](int tile, uint2 summaries) {
      const uint2 lifts = Lifts<Format>::OfOwnChunks(row_.head, first_tile + tile);
      return uint2{Bf16::AddPairs(summaries.x, lifts.x), Bf16::AddPairs(summaries.y, lifts.y)};
    });
  }

  static __device__ __forceinline__ void Enter(int32_t from, uint32_t slots) {
    if (slots == 0) return;
    int32_t place = atomicAdd(&Shared().contest.contenders, __popc(slots));
    if (place + __popc(slots) > kMaxContenders) return;
    while (slots != 0) Shared().contenders[place++] = from + TakeBit(slots) * kThreads + Thread();
  }

  // A thread takes a token at a time. If that would be many turns, it first looks at their scores.
  // Where the list has overflowed, all chunks from `begin` to `end` contend.
  template <typename Visit>
  __device__ __forceinline__ void Evaluate(int32_t first, int32_t begin, int32_t end,
                                           bool is_rolled, float mark, Visit visit) const {
    const bool is_listed = Shared().contest.contenders <= kMaxContenders;
    const int32_t count =
        (is_listed ? Shared().contest.contenders : end - begin) * Format::kPerChunk;
    const auto token_at = [&](int32_t i) {
      const int32_t at = i >> Format::kChunkBits;
      const int32_t id = is_listed ? Shared().contenders[at] : begin + at;
      return row_.head + id * Format::kPerChunk + (i & (Format::kPerChunk - 1));
    };
    const auto may_win = [&](int32_t i) {
      const int32_t token = min(max(token_at(min(i, count - 1)), 0), row_.length - 1);
      const float score = UneditedScore<Format>(row_, token);
      return (score >= bounds_.floor) &
             (!is_rolled | (score + Lifts<Format>::Of(first, token) >= mark));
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
        KeepInLoop();
        const float gumbel = LeastAround(Noise(), token).Gumbel(Noise(), token);
        const Entry entry = lookup.Get(row_);
        visit(entry.score >= bounds_.floor ? estimator_.Of(entry) + gumbel : -rules::kInfinity,
              entry);
      }
    }
  }

  const Row& row_;
  Summaries summaries_;
  Bounds bounds_;
  Estimator estimator_;
  rules::Purpose purpose_;
  int32_t draw_;
  Lucky picks_[2];
};

}  // namespace logitd::cuda
