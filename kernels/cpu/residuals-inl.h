// Verify's loops over draft probabilities.
//
// Highway includes this once for each target.
#if defined(LOGITD_KERNELS_CPU_RESIDUALS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITD_KERNELS_CPU_RESIDUALS_INL_H_
#undef LOGITD_KERNELS_CPU_RESIDUALS_INL_H_
#else
#define LOGITD_KERNELS_CPU_RESIDUALS_INL_H_
#endif

#include "hwy/highway.h"
#include "kernels/cpu/ceilings-inl.h"
#include "kernels/cpu/weigh-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitd::cpu::HWY_NAMESPACE {

inline bool AreProbabilities(const Scores& shared_q) {
  const Scores q = shared_q;
  HWY_ALIGN float buffer[kGroupSize];
  PositionSums<int32_t> valid;
  for (int32_t group = 0; group < q.groups; ++group) {
    const float* qs = ReadGroup(q, group, buffer);
    for (int i = 0; i < kGroupSize; ++i) valid.at[i] += rules::IsDraftProbability(qs[i]) ? 1 : 0;
  }
  return valid.Total() == q.length;
}

inline void BoundResiduals(const Scores& row, const rules::Scale& shared_scale, float cut,
                           uint64_t kept_weight, const Scores& q, float* HWY_RESTRICT bounds) {
  const rules::Scale scale = shared_scale;
  const Tag<float> d;
  HWY_ALIGN float score_buffer[kGroupSize];
  HWY_ALIGN float q_buffer[kGroupSize];
  for (int32_t group = 0; group < row.groups; ++group, bounds += kGroupSize) {
    if (row.maxima[group] < cut) {
      for (int i = 0; i < kGroupSize; ++i) bounds[i] = -rules::kInfinity;
      continue;
    }
    const float* qs = ReadGroup(q, group, q_buffer);
    const float* scores = ReadGroup(row, group, score_buffer);
    for (int i = 0; i < kGroupSize; ++i) {
      const double p = rules::Probability(scale, Admit(scores[i], cut), kept_weight);
      bounds[i] = scores[i] >= cut ? static_cast<float>(p - qs[i]) : 0;
    }
    for (int i = 0; i < kGroupSize; i += FloatLanes()) {
      const Floats residual = hn::LoadU(d, bounds + i);
      const Floats bound = hn::Mul(hn::Add(Log2FromBelow(residual), hn::Set(d, kResidualSlack)),
                                   hn::Set(d, static_cast<float>(rules::kLn2)));
      hn::StoreU(
          hn::IfThenElse(hn::Gt(residual, hn::Zero(d)), bound, hn::Set(d, -rules::kInfinity)), d,
          bounds + i);
    }
  }
}

}  // namespace logitd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
