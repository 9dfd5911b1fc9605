#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "kernels/api/backend.h"

namespace logitd {

// Where a call's arrays are. The contents of device memory are left for the kernels to check.
enum class Memory { kHost, kDevice };

// INVALID_ARGUMENT, naming the field, if sizes disagree or a request-wide value is invalid.
absl::Status Validate(const Call& call, Memory memory);

// Names the value that made a row (in Verify, a chain) of a call in host memory INVALID.
std::string ExplainInvalidRow(const Call& call, int64_t row);

}  // namespace logitd
