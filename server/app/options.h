#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "proto/wire/demand.h"
#include "server/app/credentials.h"

namespace logitd::app {

// The flags of the same names, which main.cc describes.
struct ServerOptions {
  std::string listen = "127.0.0.1:50051";
  std::string admin_listen = "127.0.0.1:9400";
  std::string region_socket = "auto";
  uint64_t max_region_bytes = uint64_t{4} << 30;
  Security security = Security();  // Spelled out, or GCC 12 warns where it is left to default.
  int lanes = 4;                   // For each device.
  int cpu_lanes = 4;
  int max_queue = 256;
  int max_requests = 1024;
  int64_t max_message_bytes = wire::kDefaultMessageBytes;
  int64_t max_memory_bytes = int64_t{4} << 30;
  absl::Duration stall_timeout = absl::Seconds(10);
  absl::Duration launch_timeout = absl::Seconds(30);
  absl::Duration max_connection_age = absl::InfiniteDuration();
  absl::Duration drain_timeout = absl::Seconds(10);
};

// Names the flag that is wrong.
absl::Status CheckOptions(const ServerOptions& options);

}  // namespace logitd::app
