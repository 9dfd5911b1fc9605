#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "kernels/cpu/row.h"
#include "kernels/cpu/scratch.h"

namespace logitd::cpu {

// Finds the token with the highest z + g while computing that key for only a few.
class Drawer {
 public:
  using LogWeight = absl::FunctionRef<double(int32_t token, float score)>;

  // Among the tokens at or above the cut; -1 if there is none.
  int32_t Draw(const Row& row, const DrawSetting& draw);

  // With another z, of which the scale's need only be an upper bound.
  int32_t Draw(const Row& row, const DrawSetting& draw, LogWeight log_weight);

 private:
  Scratch<int32_t> pairs_;
  Scratch<float> group_noise_;
  Scratch<float> group_ceilings_;
  Scratch<float> scores_;
  Scratch<int32_t> ids_;
  Scratch<float> ceilings_;
};

}  // namespace logitd::cpu
