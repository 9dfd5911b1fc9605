// Applies a row's filters, and draws from what they keep.
//
// One draw rarely needs the exact cut of top-p or of a large top-k: the winner of a larger set is
// the winner of the kept set whenever it is kept. So the draw comes first, above a bound on the
// cut, and another bound, a rough sum or a count tells whether its winner is kept. If not, the draw
// is repeated above that score.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/candidates.cuh"
#include "kernels/cuda/cut.cuh"
#include "kernels/cuda/draw.cuh"
#include "kernels/cuda/few.cuh"
#include "kernels/cuda/plan.cuh"
#include "kernels/cuda/summarize.cuh"
#include "kernels/cuda/totals.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/cuts.h"
#include "kernels/rules/parameters.h"

namespace logitd::cuda {

enum class Verdict { kKept, kDropped, kTooClose };

template <typename Format>
__device__ __forceinline__ Verdict JudgeByTopK(float score) {
  const int32_t higher = CountFrom(Source<Format>(), rules::NextAbove(score));
  return higher < Shared().plan.top_k ? Verdict::kKept : Verdict::kDropped;
}

// Whether top-p keeps a score. Its total is that of the tokens at or above `floor`.
template <typename Format>
__device__ __forceinline__ Verdict JudgeByTopP(float score, float floor, float highest) {
  const rules::Filters filters = Shared().plan.Filters();
  const float rate = RoughRate(rules::FilterTemperature(filters));
  Values<float, 2> sums{};
  Source<Format>().template ForEach</*kMayTakeAll=*/true>(
      InList(), floor, [&](int32_t /*first_token*/, const auto& scores) {
        float all = 0;
        float above = 0;
#pragma unroll
        for (const float other : scores) {
          const float weight = RoughExp2((other - highest) * rate);
          if (other >= floor) all += weight;
          if (other > score) above += weight;
        }
        sums.of[0] += all;
        sums.of[1] += above;
      });
  sums = Reduce<Add>(Crew::OfTeam(), sums);
  const float total = sums.of[0];
  const float above = sums.of[1];

  // Rounding grows with the terms that one thread adds up. The constants cover the exponentials,
  // the reductions and the integer weights' own distance from the real ones.
  const float relative_error =
      2e-5F + 1e-6F * static_cast<float>(Shared().row.chunk_count / kThreads);
  const float target = filters.top_p * total;
  const float doubt = relative_error * fmaxf(above, target) + 1e-6F;
  if (above < target - doubt) return Verdict::kKept;
  return above > target + doubt ? Verdict::kDropped : Verdict::kTooClose;
}

// The usual steps are inlined, and the rare ones are calls that nothing else has to outlive. Values
// that did would be spilled in every row, at a microsecond a time.
template <typename Format, Use kUse>
class Truncation {
 public:
  // Applies min-p, and bounds the other filters' cuts, or finds them where that is cheap.
  __device__ __forceinline__ explicit Truncation(const Overview& overview)
      : highest_(overview.highest),
        cut_(overview.highest),
        sure_(fminf(overview.bounds.sure, overview.highest)) {
    const Plan& plan = Shared().plan;
    if (plan.is_greedy) return;
    const Bounds& bounds = overview.bounds;
    cut_ = fmaxf(rules::MinPCut(plan.min_p_reach, highest_), bounds.floor);
    top_p_is_open_ = plan.Filters().HasTopP();
    // One draw can do with any bounds on top-k's cut, and other uses with bounds that meet.
    if (overview.counting == Counting::kTopK &&
        (kUse == Use::kOneDraw ? bounds.sure < rules::kInfinity : bounds.floor == bounds.sure)) {
      top_k_ = bounds.floor < bounds.sure ? TopK::kBounded : TopK::kApplied;
      top_k_cut_ = bounds.floor;
    } else if (plan.top_k > 0) {
      ListTopK();
    }
    if (cut_ >= sure_) top_p_is_open_ = false;
  }

  // Final only after Complete.
  __device__ float cut() const { return cut_; }
  __device__ Source<Format> source() const { return source_; }

  __device__ bool IsComplete() const { return top_k_ == TopK::kApplied && !top_p_is_open_; }

  __device__ __forceinline__ void Complete() {
    if (!IsComplete()) *this = Completed(*this, true);
  }

  // Does all that one draw cannot do without.
  __device__ __forceinline__ void ApplyTopK() {
    if (top_k_ == TopK::kListed) [[unlikely]]
      *this = Completed(*this, false);
  }

  __device__ __forceinline__ int32_t DrawToken(rules::Purpose purpose, int32_t draw) {
    if (first_token_ >= 0 && purpose == rules::Purpose::kSample && draw == 0) return first_token_;
    const Dice dice{highest_, purpose, draw};
    if (top_k_ != TopK::kListed && !source_.IsListed()) {
      Leaders own = Estimate(Source<Format>(), cut_, PlainOdds{}, dice);
      // One estimate has usually seen the next few winners too.
#pragma unroll 1
      for (int redraws = 0; redraws < kMaxRedraws; ++redraws) {
        const Winner winner = own.OfCrew(Crew::OfTeam()).Winner();
        if (winner.token < 0) break;
        const Verdict verdict = Judge(winner.score);
        if (verdict == Verdict::kKept) [[likely]]
          return winner.token;
        if (verdict == Verdict::kTooClose) break;
        own.DropBelow(cut_);
      }
    }
    return DrawAndCheck(*this, dice);
  }

 private:
  // kListed: the source holds its tokens, and others.
  enum class TopK : uint8_t { kApplied, kBounded, kListed };

  __device__ __forceinline__ void ListTopK() {
    const Plan& plan = Shared().plan;
    const Candidates candidates =
        kUse == Use::kAnything ? FindGathered<Format>(plan.top_k, rules::kLowest, highest_)
                               : FindCandidates<Format>(plan.top_k, rules::kLowest, highest_);
    source_ = candidates.source;
    top_k_cut_ = candidates.floor;
    if (candidates.is_tied_at_top) {
      cut_ = highest_;
    } else if (source_.listed > 0 && source_.listed <= kShortlistCapacity) [[likely]] {
      const Finished finished = FinishFew<kUse != Use::kCut>(source_.listed, cut_, highest_);
      cut_ = finished.cut;
      top_p_is_open_ = plan.weighs_whole_row && cut_ < sure_;
      if (!top_p_is_open_ || finished.winner.score >= sure_) first_token_ = finished.winner.token;
      // The list holds only what top-k keeps.
      if (top_p_is_open_) source_ = {};
    } else {
      top_k_ = TopK::kListed;
    }
  }

  // Of the tokens from which top-p takes its total.
  __device__ float TopPFloor() const {
    const Plan& plan = Shared().plan;
    return rules::TopPFloor(plan.Filters(), top_k_cut_, rules::MinPCut(plan.min_p_reach, highest_));
  }

  // Applies top-k, and top-p if it must or if the list makes that cheap.
  static __device__ __noinline__ Truncation Completed(Truncation self, bool needs_top_p) {
    const Plan& plan = Shared().plan;
    if (self.top_k_ != TopK::kApplied) {
      const Candidates<Format> candidates{self.source_, self.top_k_cut_};
      self.top_k_cut_ = candidates.TopKCut(plan.top_k, self.highest_).score;
      self.cut_ = fmaxf(self.cut_, self.top_k_cut_);
      self.top_k_ = TopK::kApplied;
      if (self.cut_ >= self.sure_) self.top_p_is_open_ = false;
      if (self.top_p_is_open_ && plan.weighs_whole_row) self.source_ = {};
    }
    if (self.top_p_is_open_ && (needs_top_p || self.source_.IsListed())) {
      const ByWeight measure{plan.filter_scale.At(self.highest_), plan.Real(kTopP)};
      const Cut cut = FindCut(self.source_, self.TopPFloor(), self.highest_, measure);
      self.cut_ = fmaxf(self.cut_, cut.score);
      self.top_p_is_open_ = false;
    }
    return self;
  }

  // Of a winner, which raises the cut if it is dropped.
  __device__ __forceinline__ Verdict Judge(float score) {
    if (score >= sure_ || IsComplete()) [[likely]]
      return Verdict::kKept;
    const Verdict verdict = kUse == Use::kOneDraw && top_k_ == TopK::kBounded
                                ? JudgeByTopK<Format>(score)
                                : JudgeByTopP<Format>(score, TopPFloor(), highest_);
    if (verdict == Verdict::kDropped) cut_ = rules::NextAbove(score);
    return verdict;
  }

  static __device__ __noinline__ int32_t DrawAndCheck(Truncation self, Dice dice) {
    self.ApplyTopK();
#pragma unroll 1
    for (int redraws = 0;; ++redraws) {
      const Winner winner = Draw(self.source_, self.cut_, PlainOdds{}, dice);
      const Verdict verdict = winner.token < 0 ? Verdict::kKept : self.Judge(winner.score);
      if (verdict == Verdict::kKept) return winner.token;
      if (verdict == Verdict::kTooClose || redraws == kMaxRedraws) self.Complete();
    }
  }

  float highest_;
  float cut_;
  float sure_;                        // Whatever reaches both this and the cut is kept.
  float top_k_cut_ = rules::kLowest;  // Or less, until it is applied.
  Source<Format> source_;
  int32_t first_token_ = -1;
  TopK top_k_ = TopK::kApplied;
  bool top_p_is_open_ = false;
};

}  // namespace logitd::cuda
