#pragma once

#include <functional>

#include "tests/cases/batch.h"

namespace logitd::bench {

// Runs llama.cpp's sampler over every row of the batch, which must outlive it. Empty if the
// benchmark was built without llama.cpp, or if its sampler lacks the operation.
std::function<void()> LlamaPeer(const cases::Batch& batch);

}  // namespace logitd::bench
