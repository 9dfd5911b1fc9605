#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

namespace logitd::bench {

inline constexpr int kFloorShapes = 5;

// Reads and writes that many bytes and computes nothing, in one of several launch shapes. Both
// arrays are aligned to 16, and are touched in whole 16-byte pieces.
cudaError_t LaunchFloor(int shape, const void* input, size_t read_bytes, void* output,
                        size_t write_bytes, cudaStream_t stream);

}  // namespace logitd::bench
