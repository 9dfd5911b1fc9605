#include "kernels/api/backend.h"

#include <cstring>
#include <new>

namespace logitd {

size_t TotalBytes(std::span<const Chunk> chunks) {
  size_t bytes = 0;
  for (const Chunk& chunk : chunks) bytes += chunk.bytes;
  return bytes;
}

absl::Status Lane::RunFrom(Call call, std::span<const Chunk> logits, StageTimes& times) {
  const auto start = std::chrono::steady_clock::now();
  if (logits.size() == 1 && reinterpret_cast<uintptr_t>(logits[0].data) % sizeof(float) == 0) {
    LogitsOf(call).data = logits[0].data;
  } else if (!logits.empty()) {
    if (const size_t bytes = TotalBytes(logits); bytes > gathered_bytes_) {
      gathered_.reset();
      gathered_.reset(new (std::nothrow) std::byte[bytes]);
      gathered_bytes_ = gathered_ == nullptr ? 0 : bytes;
      if (gathered_ == nullptr) return absl::ResourceExhaustedError("out of memory for the logits");
    }
    std::byte* next = gathered_.get();
    for (const Chunk& chunk : logits) {
      std::memcpy(next, chunk.data, chunk.bytes);
      next += chunk.bytes;
    }
    LogitsOf(call).data = gathered_.get();
  }
  const auto gathered = std::chrono::steady_clock::now();
  absl::Status status = Run(call);
  times = {.copy = gathered - start, .kernel = std::chrono::steady_clock::now() - gathered};
  return status;
}

}  // namespace logitd
