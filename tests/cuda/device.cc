#include "tests/cuda/device.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "kernels/api/validate.h"
#include "kernels/cuda/launch.h"

namespace logitd::cases {
namespace {

constexpr size_t kChunkBytes = size_t{32} << 20;
constexpr size_t kAlignment = 256;

}  // namespace

void Check(cudaError_t error, const char* file, int line) {
  if (error == cudaSuccess) return;
  std::cout.flush();
  std::cerr << file << ':' << line << ": " << cudaGetErrorString(error) << '\n';
  std::abort();
}

DeviceArena::DeviceArena(bool exact) : exact_(exact) {
  Check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
}

DeviceArena::~DeviceArena() {
  exact_ = true;
  Reset();
  Check(cudaStreamDestroy(stream_));
}

std::byte* DeviceArena::Allocate(size_t bytes) {
  auto chunk =
      std::ranges::find_if(chunks_, [&](const Chunk& c) { return c.used + bytes < c.size; });
  if (chunk == chunks_.end()) {
    FreeUnused();
    const size_t size = std::max<size_t>(bytes + (exact_ ? 0 : 1), exact_ ? 1 : kChunkBytes);
    void* data = nullptr;
    Check(cudaMalloc(&data, size));
    chunk = chunks_.insert(chunks_.end(), {static_cast<std::byte*>(data), size, 0});
  }
  std::byte* array = chunk->data + chunk->used;
  chunk->used += (bytes / kAlignment + 1) * kAlignment;
  allocated_bytes_ += bytes;
  Check(cudaMemsetAsync(array, kPoison, bytes, stream_));
  return array;
}

// A copy from pageable memory has taken its bytes by the time that it returns.
void DeviceArena::CopyIn(void* to, const void* from, size_t bytes) {
  input_bytes_ += bytes;
  Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream_));
}

void DeviceArena::CopyOut(void* to, const void* from, size_t bytes) {
  Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_));
  Check(cudaStreamSynchronize(stream_));
}

void DeviceArena::Reset() {
  Check(cudaStreamSynchronize(stream_));
  for (Chunk& chunk : chunks_) chunk.used = 0;
  if (exact_) FreeUnused();
  allocated_bytes_ = input_bytes_ = 0;
}

void DeviceArena::FreeUnused() {
  for (const Chunk& chunk : chunks_) {
    if (chunk.used == 0) Check(cudaFree(chunk.data));
  }
  std::erase_if(chunks_, [](const Chunk& chunk) { return chunk.used == 0; });
}

Matrix DeviceArena::Tile(const Matrix& pool, int64_t rows) {
  Matrix tiled{.rows = rows, .columns = pool.columns, .stride = pool.columns, .dtype = pool.dtype};
  tiled.borrowed = true;
  tiled.data = Allocate(tiled.Bytes());
  CopyIn(tiled.data, pool.data, std::min(pool.Bytes(), tiled.Bytes()));
  for (size_t done = pool.Bytes(); done < tiled.Bytes(); done *= 2) {
    Check(cudaMemcpyAsync(tiled.data + done, tiled.data, std::min(done, tiled.Bytes() - done),
                          cudaMemcpyDeviceToDevice, stream_));
  }
  Check(cudaStreamSynchronize(stream_));
  return tiled;
}

DeviceCall::DeviceCall(const Batch& batch, DeviceArena& arena) : call(Pack(batch, arena)) {
  Require(Validate(call, Memory::kDevice));
  scratch_bytes = std::visit([](const auto& typed) { return cuda::ScratchBytes(typed); }, call);
  if (scratch_bytes > 0) scratch = arena.Allocate(scratch_bytes);
}

void DeviceCall::Launch(cudaStream_t stream) const {
  Check(std::visit([&](const auto& typed) { return cuda::Launch(typed, scratch, stream); }, call));
}

Graph::Graph(cudaStream_t stream, const std::function<void()>& enqueue) : stream_(stream) {
  cudaGraph_t captured = nullptr;
  Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  enqueue();
  Check(cudaStreamEndCapture(stream, &captured));
  Check(cudaGraphInstantiateWithFlags(&graph_, captured, 0));
  Check(cudaGraphDestroy(captured));
}

Graph::~Graph() { Check(cudaGraphExecDestroy(graph_)); }

void Graph::Replay() const { Check(cudaGraphLaunch(graph_, stream_)); }

Outputs RunOnGpu(const Batch& batch, DeviceArena& arena) {
  arena.Reset();
  const DeviceCall placed(batch, arena);
  placed.Launch(arena.stream());
  return Unpack(placed.call, arena);
}

}  // namespace logitd::cases
