// launch.h with its checks, for callers that see no CUDA header. Links without CUDA too.
#pragma once

#include <cstddef>

#include "absl/status/statusor.h"
#include "kernels/api/backend.h"

namespace logitd::cuda {

// Both validate the call, whose arrays are in device memory.
absl::StatusOr<size_t> CheckedScratchBytes(const Call& call);
// `stream` is a cudaStream_t.
absl::Status Enqueue(const Call& call, void* scratch, size_t scratch_bytes, void* stream);

}  // namespace logitd::cuda
