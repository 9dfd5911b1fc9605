#include "kernels/api/backend.h"

#include <cstring>
#include <new>

#include "kernels/api/staging.h"

namespace logitd {

size_t TotalBytes(std::span<const Chunk> chunks) {
  size_t bytes = 0;
  for (const Chunk& chunk : chunks) bytes += chunk.bytes;
  return bytes;
}

absl::Status Lane::RunFrom(Call call, std::span<const Chunk> logits, const Chunk& region,
                           StageTimes& times) {
  const auto start = std::chrono::steady_clock::now();
  const bool is_whole =
      logits.size() == 1 && reinterpret_cast<uintptr_t>(logits[0].data) % sizeof(float) == 0;
  if (!logits.empty()) LogitsOf(call).data = nullptr;
  const size_t region_bytes = InputBytesIn(region, call);
  if (const size_t bytes = region_bytes + (is_whole ? 0 : TotalBytes(logits));
      bytes > gathered_bytes_) {
    gathered_.reset();
    gathered_.reset(new (std::nothrow) std::byte[bytes]);
    gathered_bytes_ = gathered_ == nullptr ? 0 : bytes;
    if (gathered_ == nullptr) return absl::ResourceExhaustedError("out of memory for the inputs");
  }
  CopyInputsIn(region, call, gathered_.get(),
               [](std::byte* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); });
  if (is_whole) {
    LogitsOf(call).data = logits[0].data;
  } else if (!logits.empty()) {
    std::byte* next = gathered_.get() + region_bytes;
    LogitsOf(call).data = next;
    for (const Chunk& chunk : logits) {
      std::memcpy(next, chunk.data, chunk.bytes);
      next += chunk.bytes;
    }
  }
  const auto gathered = std::chrono::steady_clock::now();
  absl::Status status = Run(call);
  times = {.copy = gathered - start, .kernel = std::chrono::steady_clock::now() - gathered};
  return status;
}

}  // namespace logitd
