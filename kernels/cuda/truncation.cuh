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
#include "kernels/cuda/judge.cuh"
#include "kernels/cuda/plan.cuh"
#include "kernels/cuda/summarize.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/cuts.h"
#include "kernels/rules/parameters.h"

namespace logitd::cuda {

// A row goes from step to step by calls that nothing else has to outlive. Values that did would be
// spilled in every row, at a microsecond a time.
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

  __device__ float highest() const { return highest_; }
  // Final only after Complete.
  __device__ float cut() const { return cut_; }
  __device__ Source<Format> source() const { return source_; }

  __device__ bool HasAppliedTopK() const { return top_k_ == TopK::kApplied; }
  __device__ bool IsComplete() const { return HasAppliedTopK() && !top_p_is_open_; }

  __device__ __forceinline__ void Complete() {
    if (!IsComplete()) *this = Completed(*this, true);
  }

  // Does all that one draw cannot do without.
  __device__ __forceinline__ void ApplyTopK() {
    if (top_k_ == TopK::kListed) [[unlikely]]
      *this = Completed(*this, false);
  }

  __device__ __forceinline__ int32_t DrawToken(rules::Purpose purpose, int32_t draw) {
    const Dice dice{highest_, purpose, draw};
    const bool is_first = purpose == rules::Purpose::kSample && draw == 0;
    if (is_first && first_is_kept_) return first_.token;
    if (top_k_ == TopK::kListed || source_.IsListed()) {
      return DrawAndCheck(*this, dice, is_first ? first_ : Winner{-1, 0});
    }
    return DrawFromRow(*this, dice);
  }

 private:
  // Until it is applied, top-k is bounded in the fine bins, or the source holds its candidates.
  enum class TopK : uint8_t { kApplied, kBounded, kListed };

  __device__ __forceinline__ void ListTopK() {
    const Plan& plan = Shared().plan;
    const Candidates candidates = FindCandidates<Format>(plan.top_k, rules::kLowest, highest_);
    source_ = candidates.source;
    top_k_cut_ = candidates.floor;
    if (candidates.is_tied_at_top) [[unlikely]] {
      cut_ = highest_;
      return;
    }
    top_k_ = TopK::kListed;
    if (source_.listed <= 0 || source_.listed > kShortlistCapacity) [[unlikely]]
      return;
    const Finished finished =
        FinishFew<kUse != Use::kOneDraw, kUse != Use::kCut>(source_.listed, cut_, highest_);
    first_ = finished.winner;
    first_is_kept_ = first_.token >= 0 && (!plan.weighs_whole_row || first_.score >= sure_);
    if (kUse == Use::kOneDraw) return;
    cut_ = finished.cut;
    top_k_ = TopK::kApplied;
    top_p_is_open_ = plan.weighs_whole_row && cut_ < sure_;
    // The list holds only what top-k keeps.
    if (top_p_is_open_) source_ = {};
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

  __device__ bool IsSurelyKept(float score) const { return score >= sure_ || IsComplete(); }

  // Of a winner, which raises the cut if it is dropped.
  template <bool kExactly>
  __device__ __forceinline__ Verdict Judge(float score) {
    const Verdict verdict = kUse == Use::kOneDraw && top_k_ == TopK::kBounded
                                ? JudgeByTopK<Format>(score)
                            : kExactly ? JudgeByTopPExactly<Format>(score, TopPFloor(), highest_)
                                       : JudgeByTopP<Format>(score, TopPFloor(), highest_);
    if (verdict == Verdict::kDropped) cut_ = rules::NextAbove(score);
    return verdict;
  }

  // As DrawAndCheck, but with the likely turns in a straight line.
  static __device__ __noinline__ int32_t DrawFromRow(Truncation self, Dice dice) {
    self.source_ = {};
    const float sure = self.sure_ < self.highest_ ? fmaxf(self.sure_, self.cut_) : self.cut_;
    Leaders own = Estimate(self.source_, {self.cut_, sure}, PlainOdds{}, dice);
    Winner winner = own.OfCrew(Crew::OfTeam()).Winner();
    if (winner.token >= 0) [[likely]] {
      if (self.IsSurelyKept(winner.score)) [[likely]]
        return winner.token;
      const Verdict verdict = self.Judge</*kExactly=*/false>(winner.score);
      if (verdict == Verdict::kKept) return winner.token;
      // The estimate has usually seen the next winner too.
      own.DropBelow(self.cut_);
      winner = own.OfCrew(Crew::OfTeam()).Winner();
      if (winner.token >= 0 && self.IsSurelyKept(winner.score)) return winner.token;
    }
    return DrawAndCheck(self, dice, winner);
  }

  // The first winner may be known.
  static __device__ __noinline__ int32_t DrawAndCheck(Truncation self, Dice dice, Winner winner) {
    self.ApplyTopK();
#pragma unroll 1
    for (int redraws = 0;; ++redraws, winner.token = -1) {
      if (winner.token < 0) winner = Draw(self.source_, self.cut_, PlainOdds{}, dice);
      if (winner.token < 0 || self.IsSurelyKept(winner.score) ||
          self.Judge</*kExactly=*/true>(winner.score) == Verdict::kKept) {
        return winner.token;
      }
      if (redraws == kMaxRedraws) self.Complete();
    }
  }

  float highest_;
  float cut_;
  float sure_;                        // Whatever reaches both this and the cut is kept.
  float top_k_cut_ = rules::kLowest;  // Or less, until it is applied.
  Source<Format> source_;
  Winner first_{-1, 0};  // Of draw 0, if FinishFew has made it.
  bool first_is_kept_ = false;
  TopK top_k_ = TopK::kApplied;
  bool top_p_is_open_ = false;
};

}  // namespace logitd::cuda
