// Any bytes on a local connection, through decoding and the CPU back end: the session ends, stays
// within its region, and gives back all that it was admitted.
#include <sys/socket.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <utility>
#include <vector>

#include "kernels/cpu/backend.h"
#include "proto/wire/demand.h"
#include "server/regions/session.h"

namespace logitd {
namespace {

constexpr int64_t kMessageBytes = 64 << 10;

std::vector<std::unique_ptr<Lane>> OneLane(Backend& backend) {
  std::vector<std::unique_ptr<Lane>> lanes;
  lanes.push_back(*backend.NewLane());
  return lanes;
}

struct Server {
  std::unique_ptr<Backend> backend = cpu::NewBackend(1);
  admission::Admission admission{{.requests = 4, .bytes = 1 << 20}, absl::Milliseconds(1)};
  telemetry::Metrics metrics;
  engine::Engine engine{OneLane(*backend), {.max_queue = 1}};
  std::unique_ptr<regions::Allocator> allocator = *regions::Allocator::Open({}, 8192);
  v1::Limits limits = wire::LimitsFor(kMessageBytes);
};

void Converse(const uint8_t* data, size_t size) {
  static Server server;
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) std::abort();
  local::Socket served{local::Descriptor(ends[0])};
  local::Socket caller{local::Descriptor(ends[1])};
  caller.SendWhatFits({reinterpret_cast<const char*>(data), size});
  caller.Shutdown(SHUT_WR);
  regions::RunSession(served, *server.allocator, kMessageBytes,
                      [](rpc::Incoming incoming, std::shared_ptr<rpc::Caller> from) {
                        rpc::Dispatch(std::move(incoming), server.limits,
                                      {server.admission, server.engine, server.metrics},
                                      std::move(from));
                      });
  if (server.admission.load().bytes != 0) std::abort();
}

}  // namespace
}  // namespace logitd

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  logitd::Converse(data, size);
  return 0;
}
