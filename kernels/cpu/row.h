#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cpu/loops.h"
#include "kernels/cpu/scratch.h"
#include "kernels/rules/arrays.h"

namespace logitd::cpu {

// One row's scores: the caller's memory, with copies of only those groups that are edited, and the
// maximum of each group. Open it, patch it, then summarize it.
//
// Where a mask allows few tokens, the row becomes a list of them, and nothing else of it is read.
class Row {
 public:
  struct Source {
    const void* data;
    int32_t dtype;
    int32_t length;
    const int32_t* mask = nullptr;
    bool negated = false;  // Only without a mask.
  };

  void Open(const Source& source);
  // With the slots of another row: the same tokens in the same places.
  void OpenLike(const Row& other, const Source& source);
  // On f32 scores that are in those slots already, up to the end of their last group.
  void OpenSlots(const Row& other, const float* scores);
  // As a list of some of another row's tokens. Pads their scores, which must be in scratch.
  void OpenList(const Row& other, Tokens tokens, int32_t size);

  // The group's scores, to be changed.
  float* Patch(int32_t group);

  // False if an allowed token is NaN. Such tokens then count as forbidden.
  bool Summarize();

  [[nodiscard]] const Loops& loops() const { return *loops_; }
  [[nodiscard]] const Scores& scores() const { return scores_; }
  [[nodiscard]] std::span<const float> maxima() const {
    return {scores_.maxima, static_cast<size_t>(scores_.groups)};
  }
  [[nodiscard]] float highest() const { return highest_; }

  [[nodiscard]] const rules::RowMask& mask() const { return mask_; }
  [[nodiscard]] bool IsList() const { return scores_.ids != nullptr; }
  // Of a list.
  [[nodiscard]] std::span<const int32_t> ids() const {
    return {scores_.ids, static_cast<size_t>(scores_.length)};
  }

  // Whether the scores are the caller's first `length` logits as they are.
  [[nodiscard]] bool IsUntouched(int32_t length) const {
    return scores_.length == length && !mask_.present && !edited_;
  }

  // Where a token's score is, or -1 if the row has none for it.
  [[nodiscard]] int32_t SlotOf(int32_t token) const;
  [[nodiscard]] float ScoreAt(int32_t slot) const;
  [[nodiscard]] float Score(int32_t token) const;

 private:
  void Reset(const Scores& scores);
  void FetchList(const Source& source, std::span<const int32_t> ids);
  [[nodiscard]] float StoredScore(int32_t slot) const;
  float* NewPatch(int32_t group);

  const Loops* loops_ = nullptr;
  Scores scores_;
  rules::RowMask mask_;
  float highest_ = 0;
  bool edited_ = false;
  bool tail_has_nan_ = false;
  Scratch<float> maxima_;
  Scratch<float*> patches_;
  Scratch<float> patch_memory_;
  std::vector<int32_t> patched_groups_;
  Scratch<int32_t> ids_;
  Scratch<std::byte> list_;
};

}  // namespace logitd::cpu
