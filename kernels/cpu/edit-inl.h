// Applies biases and penalties, in a plain loop that is left to the vectoriser.
//
// Highway includes this once for each target.
#if defined(LOGITD_KERNELS_CPU_EDIT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITD_KERNELS_CPU_EDIT_INL_H_
#undef LOGITD_KERNELS_CPU_EDIT_INL_H_
#else
#define LOGITD_KERNELS_CPU_EDIT_INL_H_
#endif

#include "hwy/highway.h"
#include "kernels/cpu/groups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitd::cpu::HWY_NAMESPACE {

inline void Edit(Edits& edits, const rules::Penalties& shared_penalties) {
  const rules::Penalties penalties = shared_penalties;
  for (size_t i = 0; i < Edits::kSize; ++i) {
    edits.scores[i] = rules::EditedScore(edits.scores[i], edits.biases[i], edits.seen[i] != 0,
                                         edits.counts[i], penalties);
  }
}

}  // namespace logitd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
