#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cpu/loops.h"
#include "kernels/cpu/scratch.h"

namespace logitd::cpu {

// One row's scores: the caller's memory, with copies of only those groups that are edited, and the
// maximum of each group. Open it, patch it, then summarize it.
class Row {
 public:
  struct Source {
    const void* data;
    int32_t dtype;
    int32_t length;
    const int32_t* mask = nullptr;
    bool negated = false;
  };

  void Open(const Source& source);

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

  // Whether the scores are the caller's first `length` logits as they are.
  [[nodiscard]] bool IsUntouched(int32_t length) const {
    return scores_.length == length && scores_.mask == nullptr && !edited_;
  }

  [[nodiscard]] float Score(int32_t token) const;

  // The lowest token with the highest score; -1 only if the logits have changed.
  [[nodiscard]] int32_t Best() const;

 private:
  [[nodiscard]] float StoredScore(int32_t token) const;
  float* NewPatch(int32_t group);

  const Loops* loops_ = nullptr;
  Scores scores_;
  float highest_ = 0;
  bool edited_ = false;
  bool tail_has_nan_ = false;
  Scratch<float> maxima_;
  Scratch<float*> patches_;
  Scratch<float> patch_memory_;
  std::vector<int32_t> patched_groups_;
};

}  // namespace logitd::cpu
