// What a server needs of a device, with no CUDA or SIMD header in sight.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/api/call.h"

namespace logitd {

using Call = std::variant<LogitdSampleCall, LogitdFilterCall, LogitdTopKCall, LogitdVerifyCall>;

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
};

class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual DeviceInfo Info() const = 0;

  // The lane must not outlive the back end.
  virtual absl::StatusOr<std::unique_ptr<Lane>> NewLane() = 0;
};

}  // namespace logitd
