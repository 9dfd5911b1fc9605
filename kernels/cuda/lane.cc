#include "kernels/cuda/lane.h"

#include <algorithm>
#include <cstddef>
#include <variant>

#include "absl/strings/str_cat.h"
#include "kernels/api/staging.h"
#include "kernels/cuda/launch.h"

#define LOGITD_RETURN_IF_FAILED(expression) \
  if (const cudaError_t error = (expression); error != cudaSuccess) return error

namespace logitd::cuda {
namespace {

// The host copies one piece while the last is in transfer.
constexpr size_t kPieceBytes = size_t{1} << 20;
// Kernels write this much straight to pinned memory in less time than a transfer takes to start.
constexpr size_t kDirectOutputBytes = size_t{16} << 10;

// Memory that only grows. It must be idle when it does, and loses its contents.
class Buffer {
 public:
  using Allocator = cudaError_t (*)(void**, size_t);
  using Deleter = cudaError_t (*)(void*);

  Buffer(Allocator allocate, Deleter free) : allocate_(allocate), memory_(nullptr, free) {}

  cudaError_t Reserve(size_t bytes) {
    constexpr size_t kLeastBytes = size_t{1} << 20;
    if (bytes <= capacity_ && memory_ != nullptr) return cudaSuccess;
    const size_t roomy = std::max({bytes, capacity_ + capacity_ / 2, kLeastBytes});
    const cudaError_t error = Replace(roomy);
    if (error != cudaErrorMemoryAllocation || roomy == bytes) return error;
    cudaGetLastError();  // Or the next launch would report it as its own.
    return Replace(bytes);
  }

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(memory_.get()); }

 private:
  cudaError_t Replace(size_t bytes) {
    memory_.reset();
    capacity_ = 0;
    void* memory = nullptr;
    LOGITD_RETURN_IF_FAILED(allocate_(&memory, bytes));
    memory_.reset(memory);
    capacity_ = bytes;
    return cudaSuccess;
  }

  Allocator allocate_;
  std::unique_ptr<void, Deleter> memory_;
  size_t capacity_ = 0;
};

class CudaLane final : public Lane {
 public:
  CudaLane(int device, cudaStream_t stream) : device_(device), stream_(stream) {}
  CudaLane(const CudaLane&) = delete;
  CudaLane& operator=(const CudaLane&) = delete;

  ~CudaLane() override {
    cudaSetDevice(device_);
    cudaStreamDestroy(stream_);
  }

  absl::Status Run(const Call& call) override {
    const cudaError_t error = Execute(call);
    if (error == cudaSuccess) return absl::OkStatus();
    // The next call reuses the buffers, so whatever was queued must end first. Only a context
    // that is lost fails here too.
    const cudaError_t drained = cudaStreamSynchronize(stream_);
    return drained == cudaSuccess ? ToStatus(error) : ToStatus(drained, /*is_lost=*/true);
  }

 private:
  cudaError_t Execute(const Call& call) {
    staging_.Plan(call);
    const size_t inputs = staging_.input_bytes();
    const size_t outputs = staging_.output_bytes();
    if (outputs == 0) return cudaSuccess;  // No rows.
    LOGITD_RETURN_IF_FAILED(cudaSetDevice(device_));
    LOGITD_RETURN_IF_FAILED(pinned_.Reserve(inputs + outputs));
    LOGITD_RETURN_IF_FAILED(arrays_.Reserve(inputs + outputs));

    // Under unified addressing, which every supported GPU has, a pinned address works on both
    // sides. TopK is left out because it may read its outputs back.
    const bool direct =
        outputs <= kDirectOutputBytes && !std::holds_alternative<LogitdTopKCall>(call);
    const Call staged =
        Staging::Redirect(call, arrays_.data(), (direct ? pinned_ : arrays_).data() + inputs);
    LOGITD_RETURN_IF_FAILED(scratch_.Reserve(
        std::visit([](const auto& operation) { return ScratchBytes(operation); }, staged)));

    LOGITD_RETURN_IF_FAILED(Upload());
    LOGITD_RETURN_IF_FAILED(std::visit(
        [this](const auto& operation) { return Launch(operation, scratch_.data(), stream_); },
        staged));
    if (!direct) return Download();
    LOGITD_RETURN_IF_FAILED(cudaStreamSynchronize(stream_));
    staging_.Unpack(pinned_.data() + inputs, 0, outputs);
    return cudaSuccess;
  }

  cudaError_t Upload() {
    for (size_t begin = 0; begin < staging_.input_bytes(); begin += kPieceBytes) {
      const size_t end = std::min(begin + kPieceBytes, staging_.input_bytes());
      staging_.Pack(pinned_.data(), begin, end);
      LOGITD_RETURN_IF_FAILED(cudaMemcpyAsync(arrays_.data() + begin, pinned_.data() + begin,
                                              end - begin, cudaMemcpyHostToDevice, stream_));
    }
    return cudaSuccess;
  }

  cudaError_t Download() {
    std::byte* host = pinned_.data() + staging_.input_bytes();
    const std::byte* device = arrays_.data() + staging_.input_bytes();
    const size_t bytes = staging_.output_bytes();
    size_t unpacked = 0;
    for (size_t begin = 0; begin < bytes; begin += kPieceBytes) {
      LOGITD_RETURN_IF_FAILED(cudaMemcpyAsync(host + begin, device + begin,
                                              std::min(kPieceBytes, bytes - begin),
                                              cudaMemcpyDeviceToHost, stream_));
      staging_.Unpack(host, unpacked, begin);
      unpacked = begin;
      LOGITD_RETURN_IF_FAILED(cudaStreamSynchronize(stream_));
    }
    staging_.Unpack(host, unpacked, bytes);
    return cudaSuccess;
  }

  int device_;
  cudaStream_t stream_;
  Staging staging_;
  Buffer pinned_{cudaMallocHost, cudaFreeHost};
  Buffer arrays_{cudaMalloc, cudaFree};
  Buffer scratch_{cudaMalloc, cudaFree};
};

}  // namespace

absl::Status ToStatus(cudaError_t error, bool is_lost) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();
  absl::StatusCode code = is_lost ? absl::StatusCode::kInternal : absl::StatusCode::kUnknown;
  if (error == cudaErrorMemoryAllocation) code = absl::StatusCode::kResourceExhausted;
  return {code,
          absl::StrCat("CUDA: ", cudaGetErrorString(error), " (", cudaGetErrorName(error), ")")};
}

absl::StatusOr<std::unique_ptr<Lane>> NewLane(int device) {
  cudaStream_t stream = nullptr;
  cudaError_t error = cudaSetDevice(device);
  if (error == cudaSuccess) error = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  if (error != cudaSuccess) return ToStatus(error);
  return std::make_unique<CudaLane>(device, stream);
}

}  // namespace logitd::cuda
