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
  // If `overlaps`, the kernel may start before the one ahead of it has ended, and must call
  // WaitForKernelAhead before it reads what that one wrote.
  cudaError_t Launch(const void* job, int64_t rows, int64_t row_bytes, cudaStream_t stream,
                     bool overlaps = false);

  // Overlaps the edit kernel, if the batch has one.
  template <typename Job>
  cudaError_t LaunchBatch(const Job& job, cudaStream_t stream) {
    return Launch(&job, job.batch.slots, job.batch.RowBytes(), stream,
                  job.batch.edits.data != nullptr);
  }

 private:
  static constexpr int kMaxDevices = 64;

  // The blocks that teams may fill on the current device: 1 before Hopper.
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
