#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/status.h"
#include "tests/cases/batch.h"

namespace logitd::cases {

// Ends the process with the message of an error.
void Require(const absl::Status& status);

// The batch must be a valid request.
Outputs RunOnCpu(const Batch& batch, int threads = 1);

// Calls `job` with 0 to count - 1, on up to 16 cores.
void ParallelFor(int64_t count, const std::function<void(int64_t)>& job);

}  // namespace logitd::cases
