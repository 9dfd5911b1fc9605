// The caller's end of a shared region, with the connection that it belongs to.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "logitd/client.h"
#include "proto/local/memory.h"
#include "proto/local/socket.h"

namespace logitd::client {

class Region {
 public:
  static absl::StatusOr<std::shared_ptr<Region>> Open(const std::string& path, size_t bytes,
                                                      BufferKind kind, absl::Time deadline);

  [[nodiscard]] char* data() const { return memory_.data.get(); }
  [[nodiscard]] size_t size() const { return memory_.size; }

  absl::Status Copy(void* to, const void* from, size_t bytes) const;

  // Waits until the GPU has written what the caller has queued.
  absl::Status AwaitWrites(std::optional<void*> stream) const;

  // Calls take turns.
  absl::StatusOr<v1::StreamResponse> Exchange(v1::StreamRequest& request, int64_t logit_bytes,
                                              absl::Time deadline);

 private:
  explicit Region(local::Socket socket) : socket_(std::move(socket)) {}
  absl::Status Map(size_t bytes, BufferKind kind, absl::Time deadline);

  local::Socket socket_;
  std::unique_ptr<local::Gpu> gpu_;  // Null if no GPU can write here.
  local::Mapping memory_;
  bool on_gpu_ = false;

  std::timed_mutex mutex_;
  uint64_t last_id_ = 0;
  bool was_quick_ = true;
};

}  // namespace logitd::client
