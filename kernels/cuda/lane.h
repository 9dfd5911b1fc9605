#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/api/backend.h"

namespace logitd::cuda {

// The lanes of one device share `busy_lanes`, which must outlive them.
absl::StatusOr<std::unique_ptr<Lane>> NewLane(int device, std::atomic<int>& busy_lanes);

// Also clears the thread's last error, which the next launch would report as its own.
absl::Status ToStatus(cudaError_t error, bool is_lost = false);

}  // namespace logitd::cuda
