// Includes no CUDA header, and links in a build without CUDA too, where both functions say so.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/api/backend.h"

namespace logitd::cuda {

// At least 1, or FAILED_PRECONDITION with the reason why no GPU can be used.
absl::StatusOr<int> DeviceCount();

absl::StatusOr<std::unique_ptr<Backend>> NewBackend(int device);

}  // namespace logitd::cuda
