// Gpu, in a build without CUDA.
#include "proto/local/memory.h"

namespace logitd::local {

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::WithIndex(int /*index*/) {
  return absl::FailedPreconditionError("GPU memory needs a logitd that was built with CUDA");
}

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::WithUuid(const std::string& /*uuid*/) {
  return WithIndex(0);
}

std::unique_ptr<Gpu> Gpu::Current() { return nullptr; }

}  // namespace logitd::local
