#include "kernels/cpu/loops.h"

// Whatever the -inl.h files need comes first, so that it is compiled for the baseline only.
#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <limits>

#include "kernels/rules/arrays.h"
#include "kernels/rules/probability.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/loops.cc"
#include "hwy/foreach_target.h"

#include "hwy/highway.h"
#include "kernels/cpu/ceilings-inl.h"
#include "kernels/cpu/reduce-inl.h"
#include "kernels/cpu/summarize-inl.h"
#include "kernels/cpu/write-inl.h"

namespace logitd::cpu::HWY_NAMESPACE {

const Loops* TargetLoops() {
  static constexpr Loops kLoops = {.target = HWY_TARGET,
                                   .summarize = Summarize,
                                   .expand = Expand,
                                   .count = Count,
                                   .gather = Gather,
                                   .weigh = Weigh,
                                   .weigh_roughly = WeighRoughly,
                                   .weigh_surprise = WeighSurprise,
                                   .highest = Highest,
                                   .weigh_array = WeighArray,
                                   .split = Split,
                                   .bound_groups = BoundGroups,
                                   .gather_contenders = GatherContenders,
                                   .bound_tokens = BoundTokens,
                                   .write_kept = WriteKept,
                                   .write_logprobs = WriteLogprobs,
                                   .bound_residuals = BoundResiduals};
  return &kLoops;
}

}  // namespace logitd::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace logitd::cpu {

HWY_EXPORT(TargetLoops);

const Loops& BestLoops() { return *HWY_DYNAMIC_DISPATCH(TargetLoops)(); }

const char* BestInstructionSet() { return hwy::TargetName(BestLoops().target); }

}  // namespace logitd::cpu
#endif
