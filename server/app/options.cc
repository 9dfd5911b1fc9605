#include "server/app/options.h"

#include "absl/strings/str_cat.h"
#include "server/app/address.h"

namespace logitd::app {
namespace {

// With this much, the largest request with the largest reply is admitted beside small ones.
constexpr int64_t kLeastMessagesInMemory = 16;

}  // namespace

absl::Status CheckOptions(const ServerOptions& options) {
  const auto within = [](auto value, auto least, auto most) {
    return least <= value && value <= most;
  };
  const struct {
    bool holds;
    const char* rule;
  } rules[] = {
      {within(options.lanes, 1, 256), "--lanes must be from 1 to 256"},
      {within(options.cpu_lanes, 0, 256), "--cpu_lanes must be from 0 to 256"},
      {options.max_region_bytes <= uint64_t{1} << 50, "--max_region_bytes must be at most 2^50"},
      {options.max_queue > 0, "--max_queue must be positive"},
      {options.max_requests > 0, "--max_requests must be positive"},
      {within(options.max_message_bytes, 64 << 10, 1 << 30),
       "--max_message_bytes must be from 65536 to 1073741824"},
      {options.max_memory_bytes >= (32 << 20) &&
           options.max_memory_bytes / kLeastMessagesInMemory >= options.max_message_bytes,
       "--max_memory_bytes must be at least 33554432, and 16 times --max_message_bytes"},
      {within(options.stall_timeout, absl::Milliseconds(100), absl::Hours(1)),
       "--stall_timeout must be from 100ms to 1h"},
      {within(options.launch_timeout, absl::Milliseconds(100), absl::Hours(1)) ||
           options.launch_timeout == absl::InfiniteDuration(),
       "--launch_timeout must be from 100ms to 1h, or inf"},
      {options.max_connection_age >= absl::Seconds(1), "--max_connection_age must be at least 1s"},
      {within(options.drain_timeout, absl::ZeroDuration(), absl::Hours(1)),
       "--drain_timeout must be from 0 to 1h"},
      {options.admin_listen.empty() || IsHostAndPort(options.admin_listen),
       "--admin_listen must be HOST:PORT, or empty"},
  };
  for (const auto& [holds, rule] : rules) {
    if (!holds) return absl::InvalidArgumentError(rule);
  }
  const absl::Status status = CheckListenAddress(options.listen);
  return {status.code(), absl::StrCat("--listen=", options.listen, ": ", status.message())};
}

}  // namespace logitd::app
