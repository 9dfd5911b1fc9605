// Wires the back ends, the engine and gRPC into a running server.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "server/admission/admission.h"
#include "server/app/devices.h"
#include "server/app/options.h"
#include "server/engine/engine.h"
#include "server/regions/listener.h"
#include "server/rpc/service.h"
#include "server/telemetry/admin.h"
#include "server/telemetry/metrics.h"

namespace grpc {
class Server;
}

namespace logitd::app {

class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options,
                                                       Backends backends);
  ~Server();

  [[nodiscard]] const std::string& address() const { return address_; }

  [[nodiscard]] admission::Load load() const { return admission_.load(); }

  void Shed() { service_->Shed(); }

  // From any thread: turns health to NOT_SERVING and lets Wait go on.
  void RequestStop();

  // Waits for RequestStop or the loss of a device, which it returns.
  absl::Status AwaitStop();

  // AwaitStop, and then drains.
  absl::Status Wait();

 private:
  Server(ServerOptions options, Backends backends);
  absl::StatusOr<std::vector<std::unique_ptr<Lane>>> OpenLanes(v1::GetInfoResponse& info);
  void StartEngine(std::vector<std::unique_ptr<Lane>> lanes);
  absl::Status OpenAdminPort();
  absl::Status BindRegionSocket(v1::GetInfoResponse& info);
  absl::Status Listen(const std::shared_ptr<grpc::ServerCredentials>& credentials);
  void Stop(const absl::Status& cause);

  const ServerOptions options_;
  std::string address_;
  std::atomic<bool> has_listened_ = false;  // The admin port opens before there is an engine.

  std::mutex mutex_;
  std::condition_variable stop_requested_;
  bool stopping_ = false;
  absl::Status cause_;

  // Each uses those above it.
  telemetry::Health health_;
  telemetry::Metrics metrics_;
  admission::Admission admission_;
  const Backends backends_;
  std::unique_ptr<Backend> cpu_;  // Beside GPUs.
  std::unique_ptr<engine::Engine> engine_;
  std::unique_ptr<rpc::Service> service_;
  std::unique_ptr<grpc::Server> grpc_server_;
  std::unique_ptr<regions::Listener> regions_;
  std::unique_ptr<telemetry::AdminPort> admin_;
};

// Blocks SIGINT and SIGTERM, for Serve to receive. Threads inherit this, so it must come before
// anything that starts one, such as opening a device.
void BlockStopSignals();

// Serves until one of those signals or the loss of a device. Returns the process's exit code.
int Serve(const ServerOptions& options, Backends backends);

}  // namespace logitd::app
