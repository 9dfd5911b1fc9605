#include "kernels/cpu/row.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/rules/arrays.h"

namespace logitd::cpu {

void Row::Open(const Source& source) {
  for (const int32_t group : patched_groups_) patches_[group] = nullptr;
  patched_groups_.clear();
  const int32_t groups = (source.length + kGroupSize - 1) / kGroupSize;
  loops_ = &BestLoops();
  scores_ = {.data = source.data,
             .dtype = source.dtype,
             .length = source.length,
             .groups = groups,
             .mask = source.mask,
             .negated = source.negated,
             .patches = patches_.Reserve(groups),
             .maxima = maxima_.Reserve(groups)};
  edited_ = false;
  tail_has_nan_ = false;

  // The loops read whole groups, which must not take them past the caller's memory.
  if (const int32_t rest = source.length % kGroupSize; rest != 0) {
    float* tail = NewPatch(groups - 1);
    for (int32_t i = 0; i < rest; ++i) {
      tail[i] = StoredScore(source.length - rest + i);
      tail_has_nan_ |= std::isnan(tail[i]);
    }
    std::fill(tail + rest, tail + kGroupSize, NAN);
  }
}

float* Row::NewPatch(int32_t group) {
  float* memory = patch_memory_.Reserve(static_cast<size_t>(scores_.groups) * kGroupSize);
  float* patch = memory + patched_groups_.size() * kGroupSize;
  patched_groups_.push_back(group);
  if (group < scores_.length / kGroupSize) loops_->expand(scores_, group, patch);
  return patches_[group] = patch;
}

float* Row::Patch(int32_t group) {
  edited_ = true;
  return patches_[group] != nullptr ? patches_[group] : NewPatch(group);
}

bool Row::Summarize() {
  const bool clean = loops_->summarize(scores_, maxima_.data());
  if (!clean) {
    std::array<float, kGroupSize> scores;
    for (int32_t group = 0; group < scores_.groups; ++group) {
      loops_->expand(scores_, group, scores.data());
      maxima_[group] = loops_->highest(scores);
    }
  }
  for (const int32_t group : patched_groups_) {
    maxima_[group] = loops_->highest({patches_[group], kGroupSize});
  }
  std::fill_n(maxima_.data() + scores_.groups, kSlack, NAN);
  highest_ = loops_->highest(maxima());
  return clean && !tail_has_nan_;
}

float Row::StoredScore(int32_t token) const {
  const rules::RowMask mask = {
      .words = scores_.mask, .width = INT32_MAX, .present = scores_.mask != nullptr};
  if (!mask.Allows(token)) return -rules::kInfinity;
  const float logit = rules::ElementAt(scores_.data, scores_.dtype, token);
  return scores_.negated ? -logit : logit;
}

float Row::Score(int32_t token) const {
  if (token >= scores_.length) return -rules::kInfinity;
  const float* patch = patches_[token / kGroupSize];
  return patch != nullptr ? patch[token % kGroupSize] : StoredScore(token);
}

int32_t Row::Best() const {
  const auto group = static_cast<int32_t>(std::ranges::find(maxima(), highest_) - maxima().begin());
  if (group == scores_.groups) return -1;
  std::array<float, kGroupSize> scores;
  loops_->expand(scores_, group, scores.data());
  const auto at = static_cast<int32_t>(std::ranges::find(scores, highest_) - scores.begin());
  return at < kGroupSize ? group * kGroupSize + at : -1;
}

}  // namespace logitd::cpu
