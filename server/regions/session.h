// One local connection and the region that belongs to it. The server allocates the region and
// hands out its descriptor, so a caller can name no memory but its own.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/local/memory.h"
#include "proto/local/socket.h"
#include "server/rpc/dispatch.h"

namespace logitd::regions {

struct Allocation {
  local::Mapping memory;  // Unmapping it returns its bytes to the quota.
  rpc::Region region;
  std::string gpu_uuid;
};

// Makes regions within a quota. Safe from any thread; it must outlive them.
class Allocator {
 public:
  // `gpus` are the CUDA numbers of the server's devices.
  static absl::StatusOr<std::unique_ptr<Allocator>> Open(const std::vector<int>& gpus,
                                                         uint64_t max_bytes);

  absl::StatusOr<Allocation> Allocate(const v1::OpenRegionRequest& request);

 private:
  struct Device {
    int index;
    std::unique_ptr<local::Gpu> gpu;
  };

  explicit Allocator(uint64_t max_bytes) : max_bytes_(max_bytes) {}
  [[nodiscard]] absl::StatusOr<Allocation> OnHost(size_t bytes) const;
  [[nodiscard]] absl::StatusOr<Allocation> OnGpu(size_t bytes, const std::string& uuid) const;

  const uint64_t max_bytes_;
  std::atomic<uint64_t> used_bytes_ = 0;
  std::vector<Device> devices_;
};

using Handler = std::function<void(rpc::Incoming, std::shared_ptr<rpc::Caller>)>;

// Returns when the connection has ended, its work is done and its region is freed.
void RunSession(local::Socket& socket, Allocator& allocator, size_t max_message_bytes,
                const Handler& handler);

// Answers a connection's first message with an error.
void Refuse(local::Socket& socket, const absl::Status& status);

}  // namespace logitd::regions
