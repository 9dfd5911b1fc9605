#include <fcntl.h>
#include <sys/mman.h>

#include "proto/local/memory.h"

namespace logitd::local {

absl::StatusOr<Mapping> NewHostMemory(size_t bytes) {
  Descriptor descriptor(memfd_create("logitd-region", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  // The pages are taken now, so that a lack of them is an error here and not a fault later.
  if (descriptor.get() < 0 || fallocate(descriptor.get(), 0, 0, static_cast<off_t>(bytes)) != 0 ||
      fcntl(descriptor.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return SystemError(absl::StatusCode::kResourceExhausted, "cannot allocate the region");
  }
  absl::StatusOr<Mapping> mapping = MapHostMemory(descriptor, bytes);
  if (mapping.ok()) mapping->descriptor = std::move(descriptor);
  return mapping;
}

absl::StatusOr<Mapping> MapHostMemory(const Descriptor& descriptor, size_t bytes) {
  void* data =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, descriptor.get(), 0);
  if (data == MAP_FAILED) {
    return SystemError(absl::StatusCode::kResourceExhausted, "cannot map the region");
  }
  return Mapping{.data = {static_cast<char*>(data), [bytes](char* start) { munmap(start, bytes); }},
                 .size = bytes};
}

}  // namespace logitd::local
