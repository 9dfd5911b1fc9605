// Whether a filter keeps one score, which takes a single pass where finding its cut takes several.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/keys.cuh"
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

// By rough sums. Top-p's total is that of the tokens at or above `floor`.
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

template <typename Format>
__device__ __noinline__ Verdict JudgeByTopPExactly(float score, float floor, float highest) {
  const Plan& plan = Shared().plan;
  const rules::Scale scale = plan.filter_scale.At(highest);
  using Sums = Values<uint64_t, 2>;
  const auto [total, above] = SumOver<Sums>(Source<Format>(), floor, [&](float other, Sums& sums) {
                                const uint64_t weight = scale.Weight(other);
                                sums += {{weight, other > score ? weight : 0}};
                              }).of;
  return above < rules::TopPTarget(plan.Real(kTopP), total) ? Verdict::kKept : Verdict::kDropped;
}

}  // namespace logitd::cuda
