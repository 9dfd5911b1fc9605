// Applies a row's filters, and draws from what they keep.
//
// Top-p's cut costs a weighted histogram of the whole row, and one draw rarely needs it: the winner
// of a larger set is the winner of the kept set whenever it is kept. So the draw comes first, and a
// rough sum tells whether top-p keeps its winner. If not, the draw is repeated above that score.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/cut.cuh"
#include "kernels/cuda/draw.cuh"
#include "kernels/cuda/summarize.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/cuts.h"
#include "kernels/rules/parameters.h"

namespace logitd::cuda {

// Whether top-p takes its total from the whole row, so that the first read should estimate it.
__device__ __forceinline__ bool WeighsWholeRow(const rules::Filters& filters, int32_t vocabulary) {
  if (filters.IsGreedy() || !filters.HasTopP()) return false;
  const float top_k_cut = filters.HasTopK(vocabulary) ? 0 : rules::kLowest;
  const float min_p_cut = filters.min_p > 0 ? 0 : rules::kLowest;
  return rules::TopPFloor(filters, top_k_cut, min_p_cut) == rules::kLowest;
}

template <typename Format>
__device__ __noinline__ float FindTopPCut(Source<Format> source, float floor, float highest) {
  const Plan& plan = Shared().plan;
  const ByWeight measure{plan.filter_scale.At(highest), plan.Real(kTopP)};
  return FindCut(source, floor, highest, measure).score;
}

enum class Verdict { kKept, kDropped, kTooClose };

struct Judgement {
  Verdict verdict;
  float rough_total;
};

// Whether top-p keeps a score. Its total is that of the tokens at or above `floor`, and is
// estimated on the way if `rough_total` is 0.
template <typename Format>
__device__ __noinline__ Judgement JudgeByTopP(Source<Format> source, float score, float floor,
                                              float highest, float rough_total) {
  const rules::Filters filters = Shared().plan.Filters();
  const float rate = RoughRate(rules::FilterTemperature(filters));
  const bool knows_total = rough_total != 0;
  if (knows_total) floor = rules::NextAbove(score);
  float sums[] = {0, 0};
  source.ForEach(floor, [&](int32_t /*first_token*/, const auto& scores) {
    float all = 0;
    float above = 0;
#pragma unroll
    for (const float other : scores) {
      const float weight = RoughExp2((other - highest) * rate);
      if (other >= floor) all += weight;
      if (other > score) above += weight;
    }
    sums[0] += all;
    sums[1] += above;
  });
  BlockReduce<Add>(sums);
  const float total = knows_total ? rough_total : sums[0];
  const float above = sums[1];

  // Rounding grows with the terms that one thread adds up. The constants cover the exponentials,
  // the reductions and the integer weights' own distance from the real ones.
  const float relative_error = 2e-5F + 1e-6F * static_cast<float>(Shared().row.chunks / kThreads);
  const float target = filters.top_p * total;
  const float doubt = relative_error * fmaxf(above, target) + 1e-6F;
  if (above < target - doubt) return {Verdict::kKept, total};
  return {above > target + doubt ? Verdict::kDropped : Verdict::kTooClose, total};
}

template <typename Format>
class Truncation {
 public:
  // Applies top-k and min-p. `rough_weight` must be the row's if WeighsWholeRow and draws follow.
  __device__ __forceinline__ explicit Truncation(const Overview& overview)
      : highest_(overview.highest) {
    const Plan& plan = Shared().plan;
    const rules::Filters filters = plan.Filters();
    if (filters.IsGreedy()) {
      cut_ = overview.highest;
      return;
    }
    float top_k_cut = rules::kLowest;
    if (filters.HasTopK(Shared().row.length)) {
      const auto top = FindTopK<Format>(filters.top_k, rules::kLowest, overview.highest);
      source_ = top.source;
      top_k_cut = top.cut.score;
    }
    const float min_p_cut = rules::MinPCut(plan.min_p_reach, overview.highest);
    cut_ = fmaxf(top_k_cut, min_p_cut);
    top_p_floor_ = rules::TopPFloor(filters, top_k_cut, min_p_cut);
    top_p_is_open_ = filters.HasTopP();
    if (WeighsWholeRow(filters, Shared().row.length)) rough_total_ = overview.rough_weight;
  }

  // Final only after ApplyTopP.
  __device__ float cut() const { return cut_; }
  __device__ Source<Format> source() const { return source_; }

  __device__ __forceinline__ void ApplyTopP() {
    if (!top_p_is_open_) return;
    // The list holds what top-k keeps, which is not always all that top-p weighs.
    if (WeighsWholeRow(Shared().plan.Filters(), Shared().row.length)) source_ = {};
    cut_ = fmaxf(cut_, FindTopPCut(source_, top_p_floor_, highest_));
    top_p_is_open_ = false;
  }

  // `is_bounded` says that BoundNoise has already run for this noise, with nothing in between.
  __device__ __forceinline__ int32_t DrawToken(Dice dice, bool is_bounded) {
#pragma unroll 1
    for (int redraws = 0;; ++redraws) {
      if (!source_.IsListed() && !is_bounded) {
        BoundNoise(dice);
        __syncthreads();
        is_bounded = true;
      }
      const Winner winner = Draw(source_, cut_, PlainOdds{}, dice);
      if (!top_p_is_open_ || winner.token < 0 || winner.score >= highest_) {
        return winner.token;
      }
      const auto [verdict, total] =
          JudgeByTopP(source_, winner.score, top_p_floor_, highest_, rough_total_);
      rough_total_ = total;
      if (verdict == Verdict::kKept) return winner.token;
      if (verdict == Verdict::kDropped) cut_ = rules::NextAbove(winner.score);
      if (verdict == Verdict::kTooClose || redraws == kMaxRedraws) {
        ApplyTopP();
        is_bounded = false;
      }
    }
  }

 private:
  float highest_;
  Source<Format> source_;
  float cut_;
  float top_p_floor_ = rules::kLowest;
  float rough_total_ = 0;
  bool top_p_is_open_ = false;
};

}  // namespace logitd::cuda
