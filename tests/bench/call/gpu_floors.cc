#include <cuda_runtime_api.h>

#include <algorithm>

#include "client/cli/workload.h"
#include "kernels/cuda/backend.h"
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
  if (!cuda::DeviceCount().ok()) return;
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

double KernelTime(int64_t rows, void* logits) {
  constexpr int kLaunches = 20;
  const cli::Workload workload(rows, kColumns, /*is_mixed=*/false);
  const v1::SampleRequest request = workload.Request(0, 0);
  LogitdSampleCall call = Checked(wire::Decode(request, workload.LogitsOf(0))).call;
  CheckCuda(cudaMemcpy(logits, call.logits.data, BytesOf(rows), cudaMemcpyHostToDevice));
  call.logits.data = logits;
  call.tokens.data = Allocate(rows * sizeof(int32_t));
  call.statuses = static_cast<int32_t*>(Allocate(rows * sizeof(int32_t)));
  CheckCuda(cudaDeviceSynchronize());
  const double all = Median([&] {
    for (int i = 0; i < kLaunches; ++i) Check(cuda::Enqueue(call, nullptr, 0, Stream()));
    CheckCuda(cudaStreamSynchronize(Stream()));
  });
  return all / kLaunches;
}

}  // namespace

void RunKernel() {
  static const void* const input = Allocate(16);
  ReadAndWait(input, 16);
}

GpuFloors MeasureGpu() {
  const Child reader(ServeReads);
  GpuFloors floors = {};
  if (!cuda::DeviceCount().ok()) return floors;
  local::Descriptor shared;
  Check(local::Socket(local::Descriptor(dup(reader.socket()))).Receive(1024, {}, &shared).status());
  void* const pinned = Allocate(kMostBytes, cudaMallocHost);
  void* const device = Allocate(kMostBytes);
  std::fill_n(static_cast<char*>(pinned), kMostBytes, 0);
  for (size_t i = 0; i < kBatches.size(); ++i) {
    size_t bytes = BytesOf(kBatches[i]);
    floors.pinned_copy[i] = Median([&] {
      CheckCuda(cudaMemcpyAsync(device, pinned, bytes, cudaMemcpyHostToDevice, Stream()));
      ReadAndWait(device, bytes);
    });
    floors.kernel[i] = KernelTime(kBatches[i], device);
    const auto ask = [&] {
      WriteAll(reader.socket(), &bytes, sizeof(bytes));
      Check(ReadAll(reader.socket(), &bytes, sizeof(bytes)), "the reader is gone");
    };
    floors.other_process[i] = Median(ask);
    floors.other_process_after_kernel[i] = Median([&] {
      RunKernel();
      ask();
    });
  }
  return floors;
}

}  // namespace logitd::bench
