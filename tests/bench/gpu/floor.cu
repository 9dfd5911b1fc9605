#include <algorithm>

#include "tests/bench/gpu/floor.h"

namespace logitd::bench {
namespace {

template <int kLoads>
__global__ void Move(const uint4* input, size_t reads, uint4* output, size_t writes) {
  const size_t tile = size_t{blockDim.x} * kLoads;
  unsigned folded = 0;
  for (size_t first = blockIdx.x * tile + threadIdx.x; first < max(reads, writes);
       first += gridDim.x * tile) {
    uint4 pieces[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const size_t at = first + i * blockDim.x;
      pieces[i] = at < reads ? input[at] : uint4{};
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const size_t at = first + i * blockDim.x;
      if (at < writes) output[at] = pieces[i];
      folded |= pieces[i].x ^ pieces[i].y ^ pieces[i].z ^ pieces[i].w;
    }
  }
  // Keeps the loads alive. The input repeats one byte, so this never writes.
  if (folded != 0) output[0].x = folded;
}

struct Shape {
  void (*kernel)(const uint4*, size_t, uint4*, size_t);
  size_t loads;
  unsigned threads;
  size_t most_blocks;
};

const Shape kShapes[kFloorShapes] = {{Move<1>, 1, 256, 1 << 30},
                                     {Move<2>, 2, 512, 1 << 30},
                                     {Move<4>, 4, 256, 1 << 30},
                                     {Move<4>, 4, 512, 528},
                                     {Move<8>, 8, 256, 1 << 30}};

}  // namespace

cudaError_t LaunchFloor(int shape, const void* input, size_t read_bytes, void* output,
                        size_t write_bytes, cudaStream_t stream) {
  const auto& [kernel, loads, threads, most_blocks] = kShapes[shape];
  const size_t reads = (read_bytes + 15) / 16;
  const size_t writes = (write_bytes + 15) / 16;
  const size_t blocks =
      std::min((std::max(reads, writes) - 1) / (loads * threads) + 1, most_blocks);
  kernel<<<blocks, threads, 0, stream>>>(static_cast<const uint4*>(input), reads,
                                         static_cast<uint4*>(output), writes);
  return cudaGetLastError();
}

}  // namespace logitd::bench
