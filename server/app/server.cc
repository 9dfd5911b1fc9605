#include "server/app/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <pthread.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdlib>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "grpc/health/v1/health.pb.h"
#include "server/app/address.h"

namespace logitd::app {
namespace {

absl::Status CheckOptions(const ServerOptions& options) {
  if (options.lanes < 1 || options.lanes > 256) {
    return absl::InvalidArgumentError("--lanes must be from 1 to 256");
  }
  if (options.max_queue < 1) return absl::InvalidArgumentError("--max_queue must be positive");
  if (options.max_message_bytes < (64 << 10) || options.max_message_bytes > (1 << 30)) {
    return absl::InvalidArgumentError("--max_message_bytes must be from 65536 to 1073741824");
  }
  if (options.drain_timeout < absl::ZeroDuration() || options.drain_timeout > absl::Hours(1)) {
    return absl::InvalidArgumentError("--drain_timeout must be from 0 to 1h");
  }
  if (const absl::Status status = CheckListenAddress(options.listen); !status.ok()) {
    return {status.code(), absl::StrCat("--listen=", options.listen, ": ", status.message())};
  }
  return absl::OkStatus();
}

sigset_t StopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

}  // namespace

Server::Server(ServerOptions options, Backends backends)
    : options_(std::move(options)), backends_(std::move(backends)) {}

Server::~Server() {
  if (grpc_server_ == nullptr) return;
  RequestStop();
  Wait().IgnoreError();
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      Backends backends) {
  if (absl::Status status = CheckOptions(options); !status.ok()) return status;
  std::unique_ptr<Server> server(new Server(options, std::move(backends)));
  v1::GetInfoResponse info;
  info.set_version(LOGITD_VERSION);
  *info.mutable_limits() = wire::LimitsFor(options.max_message_bytes);
  auto lanes = server->OpenLanes(info);
  if (!lanes.ok()) return lanes.status();
  server->engine_ = std::make_unique<engine::Engine>(
      *std::move(lanes),
      engine::EngineOptions{
          .max_queue = static_cast<size_t>(options.max_queue),
          .on_lost = [self = server.get()](const absl::Status& cause) { self->Stop(cause); }});
  server->service_ = rpc::NewService(*server->engine_, std::move(info));
  if (absl::Status status = server->Listen(); !status.ok()) return status;
  return server;
}

absl::StatusOr<std::vector<std::unique_ptr<Lane>>> Server::OpenLanes(v1::GetInfoResponse& info) {
  std::vector<std::unique_ptr<Lane>> lanes;
  for (const std::unique_ptr<Backend>& backend : backends_) {
    for (int i = 0; i < options_.lanes; ++i) {
      auto lane = backend->NewLane();
      if (!lane.ok()) return lane.status();
      lanes.push_back(*std::move(lane));
    }
    const DeviceInfo found = backend->Info();
    spdlog::info("using {}:{} ({}) with {} lanes", found.backend, found.index, found.name,
                 options_.lanes);
    info.set_backend(found.backend);
    v1::Device& device = *info.add_devices();
    device.set_index(found.index);
    device.set_name(found.name);
    device.set_memory_bytes(found.memory_bytes);
    device.set_lanes(options_.lanes);
  }
  return lanes;
}

absl::Status Server::Listen() {
  grpc::EnableDefaultHealthCheckService(true);
  // The built-in health service has no descriptor; reflection finds this one by its name.
  static_cast<void>(grpc::health::v1::HealthCheckRequest::descriptor());
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();

  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(options_.listen, grpc::InsecureServerCredentials(), &port);
  // Otherwise a second server would share the port and silently take some of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(static_cast<int>(options_.max_message_bytes));
  // A few compressed bytes could stand for any amount of memory, and logits hardly compress.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.RegisterService(&service_->grpc_service());

  // A first call may lose the device, and so reach Stop, before BuildAndStart returns.
  const std::lock_guard lock(mutex_);
  grpc_server_ = builder.BuildAndStart();
  if (grpc_server_ == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot listen on ", options_.listen, ": it is in use, or not an address of this host"));
  }
  grpc_server_->GetHealthCheckService()->SetServingStatus("logitd.v1.SamplerService", true);
  address_ = BoundAddress(options_.listen, port);
  spdlog::info("listening on {}", address_);
  return absl::OkStatus();
}

void Server::RequestStop() { Stop(absl::OkStatus()); }

void Server::Stop(const absl::Status& cause) {
  const std::lock_guard lock(mutex_);
  cause_.Update(cause);
  if (std::exchange(stopping_, true)) return;
  grpc_server_->GetHealthCheckService()->Shutdown();
  stop_requested_.notify_all();
}

absl::Status Server::Wait() {
  std::unique_lock lock(mutex_);
  stop_requested_.wait(lock, [this] { return stopping_; });
  lock.unlock();
  const absl::Time deadline = absl::Now() + options_.drain_timeout;
  service_->EndStreams();
  engine_->Drain(deadline);
  service_->AwaitIdle(deadline);
  // What remains would hold gRPC to any deadline: watchers of health, and idle connections.
  grpc_server_->Shutdown(absl::ToChronoTime(absl::Now() + absl::Seconds(1)));
  lock.lock();
  return cause_;
}

void BlockStopSignals() {
  const sigset_t signals = StopSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

int Serve(const ServerOptions& options, Backends backends) {
  const auto server = Server::Start(options, std::move(backends));
  if (!server.ok()) {
    spdlog::error("{}", std::string(server.status().message()));
    return EXIT_FAILURE;
  }
  std::thread watcher([&server] {
    const sigset_t signals = StopSignals();
    int signal = 0;
    sigwait(&signals, &signal);
    (*server)->RequestStop();
  });
  const absl::Status cause = (*server)->Wait();
  pthread_kill(watcher.native_handle(), SIGINT);  // It still waits if a device was lost.
  watcher.join();
  if (!cause.ok()) {
    spdlog::critical("stopped, because a device is lost: {}", std::string(cause.message()));
    return EXIT_FAILURE;
  }
  spdlog::info("stopped");
  return EXIT_SUCCESS;
}

}  // namespace logitd::app
