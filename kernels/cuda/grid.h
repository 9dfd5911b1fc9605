// Chooses how many blocks read each row, and launches them.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace logitd::cuda {

// One kernel of kThreads threads a block, which takes its job as its only argument.
class Grid {
 public:
  Grid(const void* kernel, size_t shared_bytes) : kernel_(kernel), shared_bytes_(shared_bytes) {}

  // A team for each row, as large as it takes to fill the GPU. 0 row_bytes means a block a row.
  cudaError_t Launch(const void* job, int64_t rows, int64_t row_bytes, cudaStream_t stream);

 private:
  static constexpr int kMaxDevices = 64;

  // The blocks that teams may fill on the current device: 1 if it has no clusters.
  cudaError_t TeamRoom(int& room);

  const void* kernel_;
  size_t shared_bytes_;
  std::array<std::atomic<int>, kMaxDevices> team_room_{};  // 0 until first used on that device.
};

// The Grid of a kernel.
template <auto kKernel>
Grid& GridOf(size_t shared_bytes) {
  static Grid grid(reinterpret_cast<const void*>(kKernel), shared_bytes);
  return grid;
}

}  // namespace logitd::cuda
