#include <cuda_runtime_api.h>

#include <algorithm>
#include <memory>

#include "client/cli/workload.h"
#include "kernels/cuda/enqueue.h"
#include "proto/local/memory.h"
#include "proto/local/socket.h"
#include "proto/wire/decode.h"
#include "tests/bench/call/floors.h"
#include "tests/bench/gpu/floor.h"

namespace logitd::bench {
namespace {

// Reads large and small inputs at close to the best rate.
constexpr int kShape = 2;

void CheckCuda(cudaError_t error) { Check(error == cudaSuccess, cudaGetErrorString(error)); }

// The measuring process frees everything by ending.
void* Allocate(size_t bytes, cudaError_t (*allocate)(void**, size_t) = cudaMalloc) {
  void* memory = nullptr;
  CheckCuda(allocate(&memory, bytes));
  return memory;
}

cudaStream_t Stream() {
  static cudaStream_t stream = [] {
    cudaStream_t made = nullptr;
    CheckCuda(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
    return made;
  }();
  return stream;
}

void ReadAndWait(const void* input, size_t bytes) {
  static void* const output = Allocate(16);
  CheckCuda(LaunchFloor(kShape, input, bytes, output, 16, Stream()));
  CheckCuda(cudaStreamSynchronize(Stream()));
}

// Shares GPU memory through `socket`, and then reads as much of it as each message says.
void ServeReads(int socket) {
  const local::Mapping memory = Checked(Checked(local::Gpu::WithIndex(0))->NewMemory(kMostBytes));
  v1::OpenRegionResponse opened;
  opened.set_bytes(memory.size);
  Check(local::Socket(local::Descriptor(dup(socket)))
            .Send(local::Frame(opened), {}, memory.descriptor.get()));
  for (size_t bytes = 0; ReadAll(socket, &bytes, sizeof(bytes));) {
    ReadAndWait(memory.data.get(), bytes);
    WriteAll(socket, &bytes, sizeof(bytes));
  }
}

Subject Kernel(int64_t rows) {
  constexpr int kLaunches = 20;
  const cli::Workload workload(rows, kColumns, /*is_mixed=*/false);
  const v1::SampleRequest request = workload.Request(0, 0);
  LogitdSampleCall call = Checked(wire::Decode(request, workload.LogitsOf(0))).call;
  void* const logits = Allocate(BytesOf(rows));
  CheckCuda(cudaMemcpy(logits, call.logits.data, BytesOf(rows), cudaMemcpyHostToDevice));
  call.logits.data = logits;
  call.tokens.data = Allocate(rows * sizeof(int32_t));
  call.statuses = static_cast<int32_t*>(Allocate(rows * sizeof(int32_t)));
  CheckCuda(cudaDeviceSynchronize());
  const auto run = [call] {
    for (int i = 0; i < kLaunches; ++i) Check(cuda::Enqueue(call, nullptr, 0, Stream()));
    CheckCuda(cudaStreamSynchronize(Stream()));
  };
  return {.run = run, .calls = kLaunches};
}

}  // namespace

void RunKernel() {
  static const void* const input = Allocate(16);
  ReadAndWait(input, 16);
}

Subjects GpuFloors() {
  const auto reader = std::make_shared<Child>(ServeReads);
  local::Descriptor shared;
  Check(
      local::Socket(local::Descriptor(dup(reader->socket()))).Receive(1024, {}, &shared).status());
  void* const pinned = Allocate(kMostBytes, cudaMallocHost);
  void* const device = Allocate(kMostBytes);
  std::fill_n(static_cast<char*>(pinned), kMostBytes, 0);
  return [=](const std::string& name, int64_t rows) -> Subject {
    if (name == kKernel) return Kernel(rows);
    if (name == kPinnedCopy) {
      return {[=] {
        CheckCuda(cudaMemcpyAsync(device, pinned, BytesOf(rows), cudaMemcpyHostToDevice, Stream()));
        ReadAndWait(device, BytesOf(rows));
      }};
    }
    return {[=, after_kernel = name == kOtherProcessAfterKernel] {
      if (after_kernel) RunKernel();
      size_t bytes = BytesOf(rows);
      WriteAll(reader->socket(), &bytes, sizeof(bytes));
      Check(ReadAll(reader->socket(), &bytes, sizeof(bytes)), "the reader is gone");
    }};
  };
}

}  // namespace logitd::bench
