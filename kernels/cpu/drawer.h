#pragma once

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "kernels/cpu/row.h"
#include "kernels/cpu/scratch.h"

namespace logitd::cpu {

struct Winner {
  int32_t token = -1;  // If no token reaches the cut.
  float score = 0;
};

// Finds the token with the highest z + g while computing that key for few, and mostly for none.
class Drawer {
 public:
  using LogWeight = absl::FunctionRef<double(int32_t token, float score)>;

  // Among the tokens at or above the cut.
  Winner Draw(const Row& row, const DrawSetting& draw);

  // With another z, which lies within the setting's slack below the scale's.
  Winner Draw(const Row& row, const DrawSetting& draw, LogWeight log_weight);

 private:
  // Bounds the keys of `added` tokens that follow the contenders, and makes them contenders too.
  void Admit(const Loops& loops, const DrawSetting& draw, int32_t added);
  void AdmitByGroup(const Row& row, const DrawSetting& draw);
  void AdmitList(const Row& row, const DrawSetting& draw);
  // gather(low, high, out) appends the tokens under the ceilings in [low, high), and counts them.
  void AdmitInBands(const Loops& loops, const DrawSetting& draw, std::span<const float> ceilings,
                    float depth, auto gather);

  Scratch<int32_t> pairs_;
  Scratch<float> group_noise_;
  Scratch<float> group_ceilings_;
  Scratch<float> kept_scores_;
  Scratch<int32_t> kept_ids_;
  // The contenders.
  int32_t size_ = 0;
  float best_ = 0;  // What one of their keys is sure to reach, in the units of a ceiling.
  Scratch<float> scores_;
  Scratch<int32_t> ids_;
  Scratch<float> ceilings_;
  Scratch<int32_t> finalists_;
};

}  // namespace logitd::cpu
