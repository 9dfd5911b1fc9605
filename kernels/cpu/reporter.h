#pragma once

#include <cstdint>
#include <span>

#include "kernels/api/call.h"
#include "kernels/cpu/distribution.h"

namespace logitd::cpu {

// A slot of a call's optional outputs.
struct Slot {
  const LogitdDetails& details;
  int64_t index;
  int64_t draws;
};

// Writes logprobs, ranks, entropy and the kept set.
class Reporter {
 public:
  // Writes what stands for "not asked" in every output.
  static void Clear(const Slot& slot);

  // Whether Report will need the distribution's cut, so that the draw may as well use it.
  static bool NeedsCut(const LogitdDetails& details, int64_t row);

  // Writes what the position asks for into a cleared slot.
  void Report(const Position& at, Distribution& distribution, std::span<const int32_t> tokens,
              const Slot& slot);

 private:
  void ReportLogprobs(const Position& at, const rules::Wishes& wishes, Distribution& distribution,
                      std::span<const int32_t> tokens, const Slot& slot);
  const Row& RawRow(const Position& at, const Distribution& distribution);

  Row raw_;
};

}  // namespace logitd::cpu
