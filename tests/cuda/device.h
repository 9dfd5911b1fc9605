// Batches on a GPU, straight through launch.h. A CUDA error ends the process with its message.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "kernels/api/backend.h"
#include "tests/cases/batch.h"
#include "tests/cases/packed.h"
#include "tests/cases/run.h"

namespace logitd::cases {

void Check(cudaError_t error, const char* file = __builtin_FILE(), int line = __builtin_LINE());

// Device memory, and the stream on which it is filled and read.
class DeviceArena : public Arena {
 public:
  // An exact arena gives each array an allocation of its own, so that memcheck sees an overrun.
  explicit DeviceArena(bool exact = false);
  DeviceArena(const DeviceArena&) = delete;
  DeviceArena& operator=(const DeviceArena&) = delete;
  ~DeviceArena() override;

  std::byte* Allocate(size_t bytes) override;
  void CopyIn(void* to, const void* from, size_t bytes) override;
  void CopyOut(void* to, const void* from, size_t bytes) override;
  [[nodiscard]] bool OnDevice() const override { return true; }

  // Ends the life of every array.
  void Reset();

  // A dense matrix whose rows repeat those of `pool`, which must be dense too.
  Matrix Tile(const Matrix& pool, int64_t rows);

  [[nodiscard]] cudaStream_t stream() const { return stream_; }
  [[nodiscard]] size_t allocated_bytes() const { return allocated_bytes_; }
  [[nodiscard]] size_t input_bytes() const { return input_bytes_; }

 private:
  struct Chunk {
    std::byte* data;
    size_t size;
    size_t used;
  };

  void FreeUnused();

  bool exact_;
  cudaStream_t stream_ = nullptr;
  std::vector<Chunk> chunks_;
  size_t allocated_bytes_ = 0;
  size_t input_bytes_ = 0;
};

// A validated call with its scratch, all in an arena.
struct DeviceCall {
  DeviceCall() = default;
  DeviceCall(const Batch& batch, DeviceArena& arena);

  void Launch(cudaStream_t stream) const;

  Call call;
  void* scratch = nullptr;
  size_t scratch_bytes = 0;
};

// What `enqueue` puts on a stream, as a CUDA graph.
class Graph {
 public:
  Graph(cudaStream_t stream, const std::function<void()>& enqueue);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  void Replay() const;

 private:
  cudaStream_t stream_;
  cudaGraphExec_t graph_ = nullptr;
};

Outputs RunOnGpu(const Batch& batch, DeviceArena& arena);

}  // namespace logitd::cases
