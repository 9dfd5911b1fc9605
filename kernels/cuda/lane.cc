#include "kernels/cuda/lane.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <span>
#include <utility>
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

// Pageable logits pass through this many pieces of pinned memory, which so stay in the CPU's cache.
constexpr size_t kRingPieces = 4;
// Pinned logits are transferred in steps, between which other lanes get their turn.
constexpr size_t kStepBytes = size_t{4} << 20;
// From this size on, the two events that time the kernel cost nothing that counts.
constexpr size_t kTimedBytes = size_t{1} << 20;

using Clock = std::chrono::steady_clock;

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
  CudaLane(int device, std::atomic<int>& busy_lanes) : device_(device), busy_lanes_(busy_lanes) {}
  CudaLane(const CudaLane&) = delete;
  CudaLane& operator=(const CudaLane&) = delete;

  ~CudaLane() override {
    cudaSetDevice(device_);
    for (cudaEvent_t event : events_) {
      if (event != nullptr) cudaEventDestroy(event);
    }
    if (stream_ != nullptr) cudaStreamDestroy(stream_);
  }

  cudaError_t Open() {
    LOGITD_RETURN_IF_FAILED(cudaSetDevice(device_));
    for (size_t i = 0; i < events_.size(); ++i) {
      LOGITD_RETURN_IF_FAILED(cudaEventCreateWithFlags(
          &events_[i], i < kRingPieces ? cudaEventDisableTiming : cudaEventDefault));
    }
    return cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking);
  }

  [[nodiscard]] int gpu() const override { return device_; }

  absl::Status Run(const Call& call) override {
    StageTimes ignored;
    return RunFrom(call, {}, {}, ignored);
  }

  absl::Status RunFrom(Call call, std::span<const Chunk> logits, const Chunk& region,
                       StageTimes& times) override {
    ++busy_lanes_;
    const cudaError_t error = Execute(call, logits, region, times);
    --busy_lanes_;
    if (error == cudaSuccess) return absl::OkStatus();
    // The next call reuses the buffers, so whatever was queued must end first. Only a context
    // that is lost fails here too.
    const cudaError_t drained = cudaStreamSynchronize(stream_);
    return drained == cudaSuccess ? ToStatus(error) : ToStatus(drained, /*is_lost=*/true);
  }

 private:
  cudaError_t Execute(Call& call, std::span<const Chunk> logits, const Chunk& region,
                      StageTimes& times) {
    const Clock::time_point start = Clock::now();
    // Staging passes over null arrays, and so leaves these two to us.
    const bool is_resident = logits.size() == 1 && logits[0].place == Place::kDevice;
    auto* filter = std::get_if<LogitdFilterCall>(&call);
    const bool in_place = is_resident && filter != nullptr && filter->output == logits[0].data;
    if (!logits.empty()) LogitsOf(call).data = nullptr;
    if (in_place) filter->output = nullptr;

    staging_.Plan(call, region);
    const size_t inputs = staging_.input_bytes();
    const size_t outputs = staging_.output_bytes();
    const size_t region_bytes = InputBytesIn(region, call);
    const size_t logit_bytes = is_resident ? 0 : TotalBytes(logits);
    if (outputs == 0) return cudaSuccess;  // No rows.
    LOGITD_RETURN_IF_FAILED(cudaSetDevice(device_));
    LOGITD_RETURN_IF_FAILED(pinned_.Reserve(inputs + outputs));
    LOGITD_RETURN_IF_FAILED(arrays_.Reserve(inputs + outputs + region_bytes + logit_bytes));

    // Under unified addressing, which every supported GPU has, a pinned address works on both
    // sides. TopK is left out because it may read its outputs back.
    const bool direct =
        outputs <= kDirectOutputBytes && !std::holds_alternative<LogitdTopKCall>(call);
    call = Staging::Redirect(call, arrays_.data(), (direct ? pinned_ : arrays_).data() + inputs,
                             region);
    LOGITD_RETURN_IF_FAILED(Snapshot(region, call, arrays_.data() + inputs + outputs));
    std::byte* gathered = arrays_.data() + inputs + outputs + region_bytes;
    if (!logits.empty()) LogitsOf(call).data = is_resident ? logits[0].data : gathered;
    if (in_place) std::get<LogitdFilterCall>(call).output = const_cast<void*>(logits[0].data);
    LOGITD_RETURN_IF_FAILED(scratch_.Reserve(
        std::visit([](const auto& operation) { return ScratchBytes(operation); }, call)));

    if (!is_resident) LOGITD_RETURN_IF_FAILED(Gather(logits, gathered));
    LOGITD_RETURN_IF_FAILED(Upload());
    const Clock::time_point uploaded = Clock::now();
    // With nothing to transfer, the wait is the kernel's time.
    const bool is_timed =
        inputs + (direct ? 0 : outputs) + region_bytes + logit_bytes >= kTimedBytes;
    cudaEvent_t launched = events_[kRingPieces];
    cudaEvent_t ended = events_[kRingPieces + 1];
    if (is_timed) LOGITD_RETURN_IF_FAILED(cudaEventRecord(launched, stream_));
    LOGITD_RETURN_IF_FAILED(std::visit(
        [this](const auto& operation) { return Launch(operation, scratch_.data(), stream_); },
        call));
    if (is_timed) LOGITD_RETURN_IF_FAILED(cudaEventRecord(ended, stream_));
    if (direct) {
      LOGITD_RETURN_IF_FAILED(cudaStreamSynchronize(stream_));
      staging_.Unpack(pinned_.data() + inputs, 0, outputs);
    } else {
      LOGITD_RETURN_IF_FAILED(Download());
    }

    const Clock::time_point end = Clock::now();
    times.kernel = end - uploaded;
    if (float milliseconds = 0; is_timed) {
      LOGITD_RETURN_IF_FAILED(cudaEventElapsedTime(&milliseconds, launched, ended));
      times.kernel = std::chrono::nanoseconds(static_cast<int64_t>(milliseconds * 1e6));
    }
    times.copy = std::max<std::chrono::nanoseconds>(end - start - times.kernel, {});
    return cudaSuccess;
  }

  // Queues the transfers that copy the call's inputs in the region to `room`.
  cudaError_t Snapshot(const Chunk& region, Call& call, std::byte* room) {
    cudaError_t error = cudaSuccess;
    CopyInputsIn(region, call, room, [&](std::byte* to, const void* from, size_t bytes) {
      if (error != cudaSuccess) return;
      error = region.place == Place::kDevice
                  ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_)
                  : Transfer(to, static_cast<const std::byte*>(from), bytes);
    });
    return error;
  }

  // Queues the transfers that put the chunks end to end at `to`.
  cudaError_t Gather(std::span<const Chunk> chunks, std::byte* to) {
    size_t pieces = 0;  // Of the ring, sent so far.
    size_t filled = 0;  // Of the next.
    const auto piece = [&] { return ring_.data() + pieces % kRingPieces * kPieceBytes; };
    const auto send = [&](bool more_follow) {
      if (filled == 0) return cudaSuccess;
      LOGITD_RETURN_IF_FAILED(
          cudaMemcpyAsync(to, piece(), filled, cudaMemcpyHostToDevice, stream_));
      to += std::exchange(filled, 0);
      return more_follow ? cudaEventRecord(events_[pieces++ % kRingPieces], stream_) : cudaSuccess;
    };
    for (const Chunk& chunk : chunks) {
      const auto* from = static_cast<const std::byte*>(chunk.data);
      if (chunk.place != Place::kPageable) {
        LOGITD_RETURN_IF_FAILED(send(true));
        LOGITD_RETURN_IF_FAILED(Transfer(to, from, chunk.bytes));
        to += chunk.bytes;
        continue;
      }
      for (size_t left = chunk.bytes, size = 0; left > 0; left -= size, from += size) {
        if (filled == kPieceBytes) LOGITD_RETURN_IF_FAILED(send(true));
        if (filled == 0) {
          LOGITD_RETURN_IF_FAILED(pieces < kRingPieces
                                      ? ring_.Reserve(kRingPieces * kPieceBytes)
                                      : cudaEventSynchronize(events_[pieces % kRingPieces]));
        }
        size = std::min(left, kPieceBytes - filled);
        std::memcpy(piece() + filled, from, size);
        filled += size;
      }
    }
    return send(false);
  }

  // The copy engine finishes all that a stream has queued before it turns to another. So a lane
  // stays one step ahead of it when alone, and not at all while another lane has work.
  cudaError_t Transfer(std::byte* to, const std::byte* from, size_t bytes) {
    for (size_t step = 0, at = 0; at < bytes; ++step, at += kStepBytes) {
      if (const size_t behind = busy_lanes_ > 1 ? 1 : 2; step >= behind) {
        LOGITD_RETURN_IF_FAILED(cudaEventSynchronize(events_[(step - behind) % 2]));
      }
      const size_t size = std::min(kStepBytes, bytes - at);
      LOGITD_RETURN_IF_FAILED(
          cudaMemcpyAsync(to + at, from + at, size, cudaMemcpyDefault, stream_));
      if (at + size < bytes) LOGITD_RETURN_IF_FAILED(cudaEventRecord(events_[step % 2], stream_));
    }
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
  std::atomic<int>& busy_lanes_;
  cudaStream_t stream_ = nullptr;
  // When each piece of the ring, or step, is transferred; then the kernel's start and end.
  std::array<cudaEvent_t, kRingPieces + 2> events_ = {};
  Staging staging_;
  Buffer ring_{cudaMallocHost, cudaFreeHost};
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

absl::StatusOr<std::unique_ptr<Lane>> NewLane(int device, std::atomic<int>& busy_lanes) {
  auto lane = std::make_unique<CudaLane>(device, busy_lanes);
  if (const cudaError_t error = lane->Open(); error != cudaSuccess) return ToStatus(error);
  return lane;
}

}  // namespace logitd::cuda
