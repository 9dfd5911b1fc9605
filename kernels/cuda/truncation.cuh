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
#include "kernels/cuda/summarize.cuh"
#include "kernels/cuda/totals.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/cuts.h"
#include "kernels/rules/parameters.h"

namespace logitd::cuda {

enum class Verdict { kKept, kDropped, kTooClose };

// Whether top-p keeps a score. Its total is that of the tokens at or above `floor`.
template <typename Format>
__device__ __noinline__ Verdict JudgeByTopP(float score, float floor, float highest) {
  const rules::Filters filters = Shared().plan.Filters();
  const float rate = RoughRate(rules::FilterTemperature(filters));
  Values<float, 2> sums{};
  Source<Format>().ForEach(InList(), floor, [&](int32_t /*first_token*/, const auto& scores) {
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

enum class Use { kCut, kOneDraw, kAnything };

template <typename Format, Use kUse>
class Truncation {
 public:
  // Applies min-p, and the other filters where that is cheap or the use needs it.
  __device__ __forceinline__ explicit Truncation(const Overview& overview)
      : highest_(overview.highest),
        cut_(overview.highest),
        sure_(fminf(overview.nucleus.sure, overview.highest)) {
    const Plan& plan = Shared().plan;
    if (plan.is_greedy) return;
    const rules::Filters filters = plan.Filters();
    float top_k_cut = rules::kLowest;
    if (plan.top_k > 0) {
      const bool may_defer = kUse == Use::kOneDraw && !filters.HasTopP();
      const Candidates candidates =
          kUse == Use::kAnything
              ? FindGathered<Format>(plan.top_k, rules::kLowest, highest_)
              : FindCandidates<Format>(plan.top_k, rules::kLowest, highest_, may_defer);
      source_ = candidates.source;
      const bool is_few =
          !source_.is_split && source_.listed > 0 && source_.listed <= kShortlistCapacity;
      if (is_few && !plan.weighs_whole_row) {
        const Finished finished = FinishFew<kUse != Use::kCut>(source_.listed, highest_);
        cut_ = finished.cut;
        first_token_ = finished.token;
        return;
      }
      top_k_is_open_ = may_defer;
      top_k_cut = may_defer ? candidates.floor : candidates.TopKCut(plan.top_k, highest_).score;
    }
    const float min_p_cut = rules::MinPCut(plan.min_p_reach, highest_);
    cut_ = fmaxf(fmaxf(top_k_cut, min_p_cut), overview.nucleus.floor);
    top_p_floor_ = rules::TopPFloor(filters, top_k_cut, min_p_cut);
    top_p_is_open_ = filters.HasTopP() && cut_ < sure_;
    if (plan.weighs_whole_row) {
      // The list holds only what top-k keeps.
      source_ = {};
    } else if (source_.IsListed()) {
      ApplyTopP();
    }
  }

  // Final only after ApplyTopP.
  __device__ float cut() const { return cut_; }
  __device__ Source<Format> source() const { return source_; }

  __device__ __forceinline__ void ApplyTopP() {
    if (!top_p_is_open_) return;
    const Plan& plan = Shared().plan;
    const ByWeight measure{plan.filter_scale.At(highest_), plan.Real(kTopP)};
    cut_ = fmaxf(cut_, FindCut(source_, top_p_floor_, highest_, measure).score);
    top_p_is_open_ = false;
  }

  __device__ __forceinline__ int32_t DrawToken(rules::Purpose purpose, int32_t draw) {
    if (first_token_ >= 0 && purpose == rules::Purpose::kSample && draw == 0) return first_token_;
#pragma unroll 1
    for (int redraws = 0;; ++redraws) {
      const Winner winner = Draw(source_, cut_, PlainOdds{}, {highest_, purpose, draw});
      if (winner.token < 0 || winner.score >= sure_) return winner.token;
      if (kUse == Use::kOneDraw && top_k_is_open_) {
        if (IsInTopK(winner.score, redraws == kMaxRedraws)) return winner.token;
        continue;
      }
      if (!top_p_is_open_) return winner.token;
      const Verdict verdict = JudgeByTopP<Format>(winner.score, top_p_floor_, highest_);
      if (verdict == Verdict::kKept) return winner.token;
      if (verdict == Verdict::kDropped) cut_ = rules::NextAbove(winner.score);
      if (verdict == Verdict::kTooClose || redraws == kMaxRedraws) ApplyTopP();
    }
  }

 private:
  // If not, raises the cut past that score or, as a last resort, all the way.
  __device__ __forceinline__ bool IsInTopK(float score, bool is_last_resort) {
    const int32_t k = Shared().plan.top_k;
    if (TotalCount(source_, rules::NextAbove(score)) < k) return true;
    cut_ = rules::NextAbove(score);
    if (is_last_resort) {
      source_ = {};
      cut_ = FindCut(source_, cut_, highest_, ByCount{static_cast<uint32_t>(k)}).score;
      top_k_is_open_ = false;
    }
    return false;
  }

  float highest_;
  float cut_;
  float sure_;  // Whatever reaches both this and the cut is kept.
  Source<Format> source_;
  int32_t first_token_ = -1;
  float top_p_floor_ = rules::kLowest;
  bool top_k_is_open_ = false;
  bool top_p_is_open_ = false;
};

}  // namespace logitd::cuda
