#include "kernels/cpu/loops.h"

// Whatever the -inl.h files need comes first, so that it is compiled for the baseline only.
#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <limits>
#include <utility>

#include "kernels/rules/arrays.h"
#include "kernels/rules/cuts.h"
#include "kernels/rules/edits.h"
#include "kernels/rules/probability.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/loops.cc"
#include "hwy/foreach_target.h"

#include "hwy/highway.h"
#include "kernels/cpu/ceilings-inl.h"
#include "kernels/cpu/edit-inl.h"
#include "kernels/cpu/list-inl.h"
#include "kernels/cpu/reduce-inl.h"
#include "kernels/cpu/residuals-inl.h"
#include "kernels/cpu/summarize-inl.h"
#include "kernels/cpu/weigh-inl.h"
#include "kernels/cpu/write-inl.h"

namespace logitd::cpu::HWY_NAMESPACE {

const Loops* TargetLoops() {
  static constexpr Loops kLoops = {.target = HWY_TARGET,
                                   .few = kFewScores,
                                   .list_live_groups = ListLiveGroups,
                                   .list_allowed = ListAllowed,
                                   .fetch = Fetch,
                                   .scatter = Scatter,
                                   .summarize = Summarize,
                                   .expand = Expand,
                                   .find = Find,
                                   .count = Count,
                                   .gather = Gather,
                                   .fold_groups = FoldGroups,
                                   .weigh = Weigh,
                                   .weigh_around = WeighAround,
                                   .weigh_roughly = WeighRoughly,
                                   .weigh_surprise = WeighSurprise,
                                   .edit = Edit,
                                   .highest = Highest,
                                   .weigh_array = WeighArray,
                                   .kth_of_few = KthOfFew,
                                   .split = Split,
                                   .keys_above = KeysAbove,
                                   .bound_groups = BoundGroups,
                                   .gather_contenders = GatherContenders,
                                   .bound_by_group_noise = BoundByGroupNoise,
                                   .gather_band = GatherBand,
                                   .bound_tokens = BoundTokens,
                                   .find_finalists = FindFinalists,
                                   .write_allowed = WriteAllowed,
                                   .write_kept = WriteKept,
                                   .write_logprobs = WriteLogprobs,
                                   .are_probabilities = AreProbabilities,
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
