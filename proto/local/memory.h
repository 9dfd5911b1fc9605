// Memory that two processes share. Nothing here shows a CUDA header or links a CUDA library.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "proto/local/descriptor.h"

namespace logitd::local {

struct Mapping {
  std::shared_ptr<char> data;  // Unmaps.
  size_t size = 0;
  Descriptor descriptor;  // Of new memory: what another process maps.
};

// Zeroed, and sealed so that no holder can shrink it under another's feet.
absl::StatusOr<Mapping> NewHostMemory(size_t bytes);
absl::StatusOr<Mapping> MapHostMemory(const Descriptor& descriptor, size_t bytes);

// A CUDA context, through a driver that is loaded on first use.
class Gpu {
 public:
  // These two use the device's primary context, as the CUDA runtime does.
  static absl::StatusOr<std::unique_ptr<Gpu>> WithIndex(int index);
  static absl::StatusOr<std::unique_ptr<Gpu>> WithUuid(const std::string& uuid);
  // The calling thread's context, or null. Never starts CUDA.
  static std::unique_ptr<Gpu> Current();

  virtual ~Gpu() = default;

  // 16 bytes.
  [[nodiscard]] virtual const std::string& uuid() const = 0;

  // Zeroed, and rounded up to the GPU's page size.
  [[nodiscard]] virtual absl::StatusOr<Mapping> NewMemory(size_t bytes) const = 0;
  [[nodiscard]] virtual absl::StatusOr<Mapping> MapMemory(const Descriptor& descriptor,
                                                          size_t bytes) const = 0;

  // Lets every GPU transfer to and from this host memory directly, until it is unmapped.
  virtual absl::Status Pin(Mapping& mapping) const = 0;

  virtual absl::Status Copy(void* to, const void* from, size_t bytes) const = 0;

  // Waits for a CUstream, or else for all work of this context and of the calling thread's.
  virtual absl::Status Synchronize(std::optional<void*> stream) const = 0;
};

}  // namespace logitd::local
