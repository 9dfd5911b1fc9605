// Wires the back ends, the engine and gRPC into a running server.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/wire/demand.h"
#include "server/app/devices.h"
#include "server/engine/engine.h"
#include "server/rpc/service.h"

namespace grpc {
class Server;
}

namespace logitd::app {

struct ServerOptions {
  std::string listen = "127.0.0.1:50051";
  int lanes = 4;  // For each device.
  int max_queue = 256;
  int64_t max_message_bytes = wire::kDefaultMessageBytes;
  absl::Duration drain_timeout = absl::Seconds(10);
};

class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options,
                                                       Backends backends);
  ~Server();

  [[nodiscard]] const std::string& address() const { return address_; }

  // From any thread: turns health to NOT_SERVING and lets Wait go on.
  void RequestStop();

  // Waits for RequestStop or the loss of a device, which it returns, and then drains.
  absl::Status Wait();

 private:
  Server(ServerOptions options, Backends backends);
  absl::StatusOr<std::vector<std::unique_ptr<Lane>>> OpenLanes(v1::GetInfoResponse& info);
  absl::Status Listen();
  void Stop(const absl::Status& cause);

  const ServerOptions options_;
  std::string address_;

  std::mutex mutex_;
  std::condition_variable stop_requested_;
  bool stopping_ = false;
  absl::Status cause_;

  // Each uses those above it.
  const Backends backends_;
  std::unique_ptr<engine::Engine> engine_;
  std::unique_ptr<rpc::Service> service_;
  std::unique_ptr<grpc::Server> grpc_server_;
};

// Blocks SIGINT and SIGTERM, for Serve to receive. Threads inherit this, so it must come before
// anything that starts one, such as opening a device.
void BlockStopSignals();

// Serves until one of those signals or the loss of a device. Returns the process's exit code.
int Serve(const ServerOptions& options, Backends backends);

}  // namespace logitd::app
