#include "kernels/cpu/row.h"

#include <algorithm>
#include <cmath>

namespace logitd::cpu {
namespace {

int32_t GroupsOf(int32_t length) { return (length + kGroupSize - 1) / kGroupSize; }

// A list takes time by its length, and at about this one as much as the whole row would.
int32_t LongestList(int32_t length) { return length / 36 + kGroupSize; }

}  // namespace

void Row::Open(const Source& source) {
  loops_ = &BestLoops();
  mask_ = {
      .words = source.mask, .width = (source.length + 31) / 32, .present = source.mask != nullptr};
  if (mask_.present) {
    const int32_t limit = LongestList(source.length);
    int32_t* ids = ids_.Reserve(limit + kGroupSize);
    const int32_t size = loops_->list_allowed(source.mask, source.length, limit, ids);
    if (size >= 0) return FetchList(source, {ids, static_cast<size_t>(size)});
  }
  Reset({.data = source.data,
         .dtype = source.dtype,
         .length = source.length,
         .groups = GroupsOf(source.length),
         .mask = source.mask,
         .negated = source.negated});

  // The loops read whole groups, which must not take them past the caller's memory.
  if (const int32_t rest = source.length % kGroupSize; rest != 0) {
    float* tail = NewPatch(scores_.groups - 1);
    for (int32_t i = 0; i < rest; ++i) {
      tail[i] = StoredScore(source.length - rest + i);
      tail_has_nan_ |= std::isnan(tail[i]);
    }
    std::fill(tail + rest, tail + kGroupSize, NAN);
  }
}

void Row::OpenLike(const Row& other, const Source& source) {
  if (!other.IsList()) return Open(source);
  loops_ = other.loops_;
  mask_ = other.mask_;
  FetchList(source, other.ids());
}

void Row::OpenSlots(const Row& other, const float* scores) {
  loops_ = other.loops_;
  mask_ = other.mask_;
  const int32_t groups = other.scores_.groups;
  Reset({.data = scores,
         .length = other.IsList() ? other.scores_.length : groups * kGroupSize,
         .groups = groups,
         .ids = other.scores_.ids});
}

void Row::OpenList(const Row& other, Tokens tokens, int32_t size) {
  loops_ = other.loops_;
  mask_ = other.mask_;
  std::fill_n(tokens.scores + size, kGroupSize, -rules::kInfinity);
  Reset({.data = tokens.scores, .length = size, .groups = GroupsOf(size), .ids = tokens.ids});
}

void Row::FetchList(const Source& source, std::span<const int32_t> ids) {
  void* list = list_.Reserve((ids.size() + kGroupSize) * sizeof(float));
  loops_->fetch(source.data, source.dtype, ids, list);
  const auto size = static_cast<int32_t>(ids.size());
  Reset({.data = list,
         .dtype = source.dtype,
         .length = size,
         .groups = GroupsOf(size),
         .ids = ids.data()});
}

void Row::Reset(const Scores& scores) {
  for (const int32_t group : patched_groups_) patches_[group] = nullptr;
  patched_groups_.clear();
  scores_ = scores;
  scores_.patches = patches_.Reserve(scores.groups);
  scores_.maxima = maxima_.Reserve(scores.groups);
  edited_ = false;
  tail_has_nan_ = false;
}

float* Row::NewPatch(int32_t group) {
  float* memory = patch_memory_.Reserve(static_cast<size_t>(scores_.groups) * kGroupSize);
  float* patch = memory + patched_groups_.size() * kGroupSize;
  patched_groups_.push_back(group);
  if (IsList() || group < scores_.length / kGroupSize) loops_->expand(scores_, group, patch);
  return patches_[group] = patch;
}

float* Row::Patch(int32_t group) {
  edited_ = true;
  return patches_[group] != nullptr ? patches_[group] : NewPatch(group);
}

bool Row::Summarize() {
  const Summary summary = loops_->summarize(scores_, patched_groups_, maxima_.data());
  highest_ = summary.highest;
  return !summary.has_nan && !tail_has_nan_;
}

int32_t Row::SlotOf(int32_t token) const {
  if (!IsList()) return token < scores_.length ? token : -1;
  // Unlike std::lower_bound, with no branch that a history's tokens would keep mispredicting.
  const int32_t* id = scores_.ids;
  for (size_t size = scores_.length; size > 1; size -= size / 2) {
    const int32_t* middle = id + size / 2;
    id = *middle <= token ? middle : id;
  }
  return scores_.length > 0 && *id == token ? static_cast<int32_t>(id - scores_.ids) : -1;
}

float Row::StoredScore(int32_t slot) const {
  if (scores_.mask != nullptr && !mask_.Allows(slot)) return -rules::kInfinity;
  const float logit = rules::ElementAt(scores_.data, scores_.dtype, slot);
  return scores_.negated ? -logit : logit;
}

float Row::ScoreAt(int32_t slot) const {
  const float* patch = patches_[slot / kGroupSize];
  return patch != nullptr ? patch[slot % kGroupSize] : StoredScore(slot);
}

float Row::Score(int32_t token) const {
  const int32_t slot = SlotOf(token);
  return slot >= 0 ? ScoreAt(slot) : -rules::kInfinity;
}

}  // namespace logitd::cpu
