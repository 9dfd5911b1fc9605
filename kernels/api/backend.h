// What a server needs of a device, with no CUDA or SIMD header in sight.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/api/call.h"

namespace logitd {

using Call = std::variant<LogitdSampleCall, LogitdFilterCall, LogitdTopKCall, LogitdVerifyCall>;

// The logits, or the scores of TopK.
inline LogitdMatrix& LogitsOf(Call& call) {
  const auto logits = [](auto& operation) -> LogitdMatrix& {
    if constexpr (requires { operation.scores; }) {
      return operation.scores;
    } else {
      return operation.logits;
    }
  };
  return std::visit(logits, call);
}

enum class Place {
  kPageable,  // Any host memory.
  kPinned,    // Host memory that a GPU can transfer from directly.
  kDevice,    // The memory of the lane's own GPU.
};

struct Chunk {
  const void* data = nullptr;
  size_t bytes = 0;
  Place place = Place::kPageable;
};

size_t TotalBytes(std::span<const Chunk> chunks);

struct StageTimes {
  std::chrono::nanoseconds copy{};
  std::chrono::nanoseconds kernel{};
};

struct DeviceInfo {
  std::string backend;  // "cpu" or "cuda".
  int index = 0;
  std::string name;  // The GPU's model, or the CPU's instruction set.
  int64_t memory_bytes = 0;
};

// One stream of work, with the staging and scratch memory that it reuses. Lanes run side by side;
// each serves one thread at a time.
class Lane {
 public:
  virtual ~Lane() = default;

  // Runs a call that has passed Validate and whose pointers are all host memory, and returns when
  // its outputs are written. INTERNAL means that the device is lost for this process.
  virtual absl::Status Run(const Call& call) = 0;

  // As Run, but unless `logits` is empty, the bytes of the call's logits are those chunks, end to
  // end. A Filter whose output is the only chunk works in place. Other inputs may lie in `region`,
  // whose owner can rewrite it at any time: the lane works on a copy of those.
  virtual absl::Status RunFrom(Call call, std::span<const Chunk> logits, const Chunk& region,
                               StageTimes& times);

  // The CUDA device's number, or -1 for the CPU.
  [[nodiscard]] virtual int gpu() const { return -1; }

 private:
  std::unique_ptr<std::byte[]> gathered_;
  size_t gathered_bytes_ = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual DeviceInfo Info() const = 0;

  // The lane must not outlive the back end.
  virtual absl::StatusOr<std::unique_ptr<Lane>> NewLane() = 0;
};

}  // namespace logitd
