#include "kernels/cuda/backend.h"

#include <cuda_runtime_api.h>

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/lane.h"

namespace logitd::cuda {
namespace {

constexpr int kOldestArchitecture = 8;

absl::Status Unusable(const auto&... reason) {
  return absl::FailedPreconditionError(absl::StrCat(reason...));
}

std::string VersionText(int version) {
  return absl::StrCat(version / 1000, ".", version % 1000 / 10);
}

absl::StatusOr<int> VisibleDevices() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess && count > 0) return count;
  const absl::Status status = ToStatus(error);
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (error == cudaErrorInsufficientDriver && driver == 0) {
    return Unusable("no NVIDIA driver was found (libcuda.so.1 cannot be loaded)");
  }
  if (error == cudaErrorInsufficientDriver) {
    return Unusable("the NVIDIA driver supports CUDA ", VersionText(driver),
                    ", but logitd was built with CUDA ", VersionText(CUDART_VERSION));
  }
  if (error == cudaSuccess || error == cudaErrorNoDevice) {
    return Unusable("the NVIDIA driver shows no GPU (is CUDA_VISIBLE_DEVICES set?)");
  }
  return Unusable("no GPU can be used: ", status.message());
}

absl::StatusOr<DeviceInfo> Describe(int device) {
  cudaDeviceProp properties = {};
  if (const absl::Status status = ToStatus(cudaGetDeviceProperties(&properties, device));
      !status.ok()) {
    return Unusable("GPU ", device, " cannot be used: ", status.message());
  }
  if (properties.major < kOldestArchitecture) {
    return Unusable("GPU ", device, " (", properties.name, ") is sm_", properties.major,
                    properties.minor, "; logitd needs sm_", kOldestArchitecture, "0 or newer");
  }
  return DeviceInfo{.backend = "cuda",
                    .index = device,
                    .name = properties.name,
                    .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem)};
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(DeviceInfo info) : info_(std::move(info)) {}

  [[nodiscard]] DeviceInfo Info() const override { return info_; }

  absl::StatusOr<std::unique_ptr<Lane>> NewLane() override {
    return cuda::NewLane(info_.index, busy_lanes_);
  }

 private:
  DeviceInfo info_;
  std::atomic<int> busy_lanes_ = 0;
};

}  // namespace

absl::StatusOr<int> DeviceCount() {
  absl::StatusOr<int> count = VisibleDevices();
  if (!count.ok()) return count;
  for (int device = 0; device < *count; ++device) {
    if (Describe(device).ok()) return count;
  }
  return Describe(0).status();
}

absl::StatusOr<std::unique_ptr<Backend>> NewBackend(int device) {
  const absl::StatusOr<int> count = VisibleDevices();
  if (!count.ok()) return count.status();
  if (device < 0 || device >= *count) {
    return Unusable("there is no GPU ", device, "; the visible ones are 0 to ", *count - 1);
  }
  absl::StatusOr<DeviceInfo> info = Describe(device);
  if (!info.ok()) return info.status();
  if (const absl::Status status = ToStatus(cudaSetDevice(device)); !status.ok()) {
    return Unusable("GPU ", device, " cannot be used: ", status.message());
  }
  return std::make_unique<CudaBackend>(*std::move(info));
}

}  // namespace logitd::cuda
