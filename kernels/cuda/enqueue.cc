#include "kernels/cuda/enqueue.h"

#include <cstdint>
#include <variant>

#include "absl/strings/str_cat.h"
#include "kernels/api/validate.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/lane.h"
#include "kernels/cuda/launch.h"

namespace logitd::cuda {
namespace {

// Whether every replay of a graph would draw with the same noise.
template <typename Operation>
bool HasFrozenNoise(const Operation& call) {
  if constexpr (requires { call.seeding; }) {
    return !IsAlwaysGreedy(call.shaping) && call.seeding.seed.rows.data == nullptr &&
           call.seeding.offset.rows.data == nullptr;
  }
  return false;
}

bool IsCapturing(cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  return cudaStreamIsCapturing(stream, &capture) == cudaSuccess &&
         capture != cudaStreamCaptureStatusNone;
}

}  // namespace

absl::StatusOr<size_t> CheckedScratchBytes(const Call& call) {
  static const auto* const kUsable = new absl::Status(DeviceCount().status());
  if (absl::Status status = Validate(call, Memory::kDevice); !status.ok()) return status;
  if (!kUsable->ok()) return *kUsable;
  return std::visit([](const auto& operation) { return ScratchBytes(operation); }, call);
}

absl::Status Enqueue(const Call& call, void* scratch, size_t scratch_bytes, void* stream) {
  const absl::StatusOr<size_t> needed = CheckedScratchBytes(call);
  if (!needed.ok()) return needed.status();
  if (*needed > 0 && (scratch == nullptr || scratch_bytes < *needed ||
                      reinterpret_cast<uintptr_t>(scratch) % 16 != 0)) {
    return absl::InvalidArgumentError(
        absl::StrCat("scratch must be at least ", *needed, " bytes, aligned to 16"));
  }
  const auto launch = [&, stream = static_cast<cudaStream_t>(stream)](const auto& operation) {
    if (HasFrozenNoise(operation) && IsCapturing(stream)) {
      return absl::InvalidArgumentError(
          "a CUDA graph needs the seed or the offset in device memory; otherwise every replay "
          "draws with the same noise");
    }
    return ToStatus(Launch(operation, scratch, stream));
  };
  return std::visit(launch, call);
}

}  // namespace logitd::cuda
