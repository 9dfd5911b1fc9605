#pragma once

#include <functional>

#include "tests/cases/batch.h"

namespace logitd::bench {

// How a bitmask reaches the sampler, which takes none.
enum class MaskRoute {
  kAllowedOnly,  // Only the allowed tokens become candidates.
  kOwn,          // As llama.cpp does for llguidance: all do, and the forbidden are set to -inf.
};

// Runs llama.cpp's sampler over every row of the batch, which must outlive it. Empty if the
// benchmark was built without llama.cpp, or if its sampler lacks the operation.
std::function<void()> LlamaPeer(const cases::Batch& batch, MaskRoute route);

}  // namespace logitd::bench
