// Chooses how many blocks read each row, and launches them.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/jobs.h"
#include "kernels/cuda/tuning.h"

namespace logitd::cuda {

struct Shape {
  int64_t rows = 0;
  int64_t row_bytes = 0;
  Splitting splitting;
};

// One kernel of kThreads threads a block, which takes its job as its only argument. It may start
// before the kernel ahead of it has ended, which hides the launch, so it must call
// WaitForKernelAhead before it touches what that one may use.
class Grid {
 public:
  Grid(const void* kernel, size_t shared_bytes) : kernel_(kernel), shared_bytes_(shared_bytes) {}

  // A team for each row, as large as it takes to fill the GPU.
  cudaError_t Launch(const void* job, const Shape& shape, cudaStream_t stream);

  template <typename Job>
  cudaError_t LaunchBatch(const Job& job, cudaStream_t stream, const Splitting& splitting = {}) {
    const Batch& batch = job.batch;
    return Launch(&job, {batch.slots, batch.RowBytes(), splitting}, stream);
  }

 private:
  static constexpr int kMaxDevices = 64;

  // What teams may fill on a device, at one block a multiprocessor.
  struct alignas(8) Room {
    int32_t blocks;  // 1 before Hopper, and 0 until the kernel's first use there.
    int32_t largest_teams;
  };

  cudaError_t FindRoom(Room& room);
  cudaError_t CountLargestTeams(size_t most_bytes, int& teams) const;
  [[nodiscard]] size_t SharedBytes(int team) const;

  const void* kernel_;
  size_t shared_bytes_;
  std::array<std::atomic<Room>, kMaxDevices> rooms_{};
};

// The Grid of a kernel.
template <auto kKernel>
Grid& GridOf(size_t shared_bytes) {
  static Grid grid(reinterpret_cast<const void*>(kKernel), shared_bytes);
  return grid;
}

}  // namespace logitd::cuda
