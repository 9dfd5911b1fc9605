// The CUDA back end of a build without CUDA.
#include "kernels/cuda/backend.h"
#include "kernels/cuda/enqueue.h"

namespace logitd::cuda {

absl::StatusOr<int> DeviceCount() {
  return absl::FailedPreconditionError(
      "logitd was built without CUDA; build it with the CUDA toolkit's nvcc on PATH");
}

absl::StatusOr<std::unique_ptr<Backend>> NewBackend(int /*device*/) {
  return DeviceCount().status();
}

absl::StatusOr<size_t> CheckedScratchBytes(const Call& /*call*/) { return DeviceCount().status(); }

absl::Status Enqueue(const Call& /*call*/, void* /*scratch*/, size_t /*scratch_bytes*/,
                     void* /*stream*/) {
  return DeviceCount().status();
}

}  // namespace logitd::cuda
