#include "server/app/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <pthread.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "grpc/health/v1/health.pb.h"
#include "kernels/cpu/backend.h"
#include "server/admission/memory_guard.h"
#include "server/app/address.h"
#include "server/app/warm_up.h"

namespace logitd::app {
namespace {

constexpr int kCallsOnAConnection = 256;
// For replies to leave and threads to end, once no more work is waited for.
constexpr absl::Duration kExitTime = absl::Seconds(4);

// The shares of --max_memory_bytes at which each defence sets in: admission for messages that have
// arrived, the guard for those that are arriving, and gRPC's own quota for the rest, such as
// connections. That quota alone is too slow to stop a flood.
constexpr int kAdmissionEighths = 4;
constexpr int kGuardEighths = 5;
constexpr int kQuotaEighths = 7;

int Milliseconds(absl::Duration time) {
  return static_cast<int>(std::min<int64_t>(absl::ToInt64Milliseconds(time), INT_MAX));
}

void LimitConnections(const ServerOptions& options, grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(static_cast<int>(options.max_message_bytes));
  // A few compressed bytes could stand for any amount of memory, and logits hardly compress.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(options.max_memory_bytes / 8 * kQuotaEighths));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kCallsOnAConnection);
  // A frozen or vanished client answers no ping, and loses its connection with all that it holds.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, Milliseconds(options.stall_timeout));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, Milliseconds(options.stall_timeout));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                             Milliseconds(options.max_connection_age));
}

sigset_t StopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

int ExitCodeFor(const absl::Status& cause) {
  if (!cause.ok()) {
    spdlog::critical("stopped, because a device is lost: {}", std::string(cause.message()));
    return EXIT_FAILURE;
  }
  spdlog::info("stopped");
  return EXIT_SUCCESS;
}

}  // namespace

Server::Server(ServerOptions options, Backends backends)
    : options_(std::move(options)),
      admission_({.requests = options_.max_requests,
                  .bytes = options_.max_memory_bytes / 8 * kAdmissionEighths},
                 options_.stall_timeout),
      backends_(std::move(backends)) {}

Server::~Server() {
  if (grpc_server_ == nullptr) return;
  RequestStop();
  Wait().IgnoreError();
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      Backends backends) {
  if (absl::Status status = CheckOptions(options); !status.ok()) return status;
  std::unique_ptr<Server> server(new Server(options, std::move(backends)));
  const auto credentials = CredentialsFor(options.listen, options.security, server->metrics_);
  if (!credentials.ok()) return credentials.status();
  if (absl::Status status = server->OpenAdminPort(); !status.ok()) return status;
  v1::GetInfoResponse info;
  info.set_version(LOGITD_VERSION);
  *info.mutable_limits() = wire::LimitsFor(options.max_message_bytes);
  auto lanes = server->OpenLanes(info);
  if (!lanes.ok()) return lanes.status();
  server->StartEngine(*std::move(lanes));
  if (absl::Status status = server->BindRegionSocket(info); !status.ok()) return status;
  server->service_ =
      rpc::NewService({server->admission_, *server->engine_, server->metrics_}, std::move(info));
  if (absl::Status status = server->Listen(*credentials); !status.ok()) return status;
  if (server->regions_ != nullptr) {
    server->regions_->Serve(std::bind_front(&rpc::Service::Handle, server->service_.get()));
  }
  return server;
}

absl::StatusOr<std::vector<std::unique_ptr<Lane>>> Server::OpenLanes(v1::GetInfoResponse& info) {
  std::vector<std::unique_ptr<Lane>> lanes;
  const auto open = [&lanes](Backend& backend, int count) {
    for (int i = 0; i < count; ++i) {
      auto lane = backend.NewLane();
      if (!lane.ok()) return lane.status();
      if (absl::Status status = WarmUp(**lane); !status.ok()) return status;
      lanes.push_back(*std::move(lane));
    }
    return absl::OkStatus();
  };
  for (const std::unique_ptr<Backend>& backend : backends_) {
    if (absl::Status status = open(*backend, options_.lanes); !status.ok()) return status;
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
  if (info.backend() != "cpu" && options_.cpu_lanes > 0) {
    cpu_ = cpu::NewBackend(/*threads=*/1);
    if (absl::Status status = open(*cpu_, options_.cpu_lanes); !status.ok()) return status;
    spdlog::info("sampling lone inline rows on the CPU, with {} lanes", options_.cpu_lanes);
  }
  return lanes;
}

void Server::StartEngine(std::vector<std::unique_ptr<Lane>> lanes) {
  const auto on_run = [this](const engine::RunReport& report) {
    if (report.spared_gpu) metrics_.CountCpuRequest();
    for (const absl::Duration queued : report.queued) {
      metrics_.Observe(telemetry::Stage::kQueue, queued);
      metrics_.Observe(telemetry::Stage::kCopy, report.copy);
      metrics_.Observe(telemetry::Stage::kKernel, report.kernel);
    }
  };
  engine_ = std::make_unique<engine::Engine>(
      std::move(lanes),
      engine::EngineOptions{.max_queue = static_cast<size_t>(options_.max_queue),
                            .launch_timeout = options_.launch_timeout,
                            .on_lost = [this](const absl::Status& cause) { Stop(cause); },
                            .on_run = on_run});
}

absl::Status Server::OpenAdminPort() {
  metrics_.AddGauge("logitd_start_time_seconds", "When the server started, as Unix time.",
                    [start = absl::Now()] { return absl::ToUnixSeconds(start); });
  metrics_.AddGauge("logitd_ready", "1 while the server takes calls.",
                    [this] { return health_.ready.load(); });
  metrics_.AddGauge("logitd_queue_depth", "Requests waiting for a lane.",
                    [this] { return has_listened_ ? engine_->queue_depth() : 0; });
  metrics_.AddGauge("logitd_admitted_requests", "Requests between admission and their reply's end.",
                    [this] { return admission_.load().requests; });
  metrics_.AddGauge("logitd_admitted_bytes", "Memory reserved for those requests.",
                    [this] { return admission_.load().bytes; });
  metrics_.AddGauge("logitd_admitted_limit_bytes", "The most that may be reserved.",
                    [this] { return admission_.limit().bytes; });
  if (options_.admin_listen.empty()) return absl::OkStatus();
  auto admin = telemetry::AdminPort::Open(options_.admin_listen, metrics_, health_);
  if (!admin.ok()) return admin.status();
  admin_ = *std::move(admin);
  spdlog::info("metrics and probes at http://{}",
               BoundAddress(options_.admin_listen, admin_->port()));
  return absl::OkStatus();
}

absl::Status Server::BindRegionSocket(v1::GetInfoResponse& info) {
  if (options_.region_socket.empty()) return absl::OkStatus();
  regions::ListenerOptions options = {
      .path = options_.region_socket,
      .max_bytes = options_.max_region_bytes,
      .max_message_bytes = static_cast<size_t>(options_.max_message_bytes)};
  for (const v1::Device& device : info.devices()) {
    if (info.backend() == "cuda") options.gpus.push_back(device.index());
  }
  auto listener = regions::Listener::Bind(options);
  if (listener.ok()) {
    regions_ = std::move(*listener);
    info.set_region_socket(regions_->path());
    spdlog::info("shared memory through {}", regions_->path());
    return absl::OkStatus();
  }
  const std::string fault =
      absl::StrCat("--region_socket=", options.path, ": ", listener.status().message());
  if (options.path != "auto") return {listener.status().code(), fault};
  spdlog::warn("no shared memory is offered: {}", fault);  // As on a read-only file system.
  return absl::OkStatus();
}

absl::Status Server::Listen(const std::shared_ptr<grpc::ServerCredentials>& credentials) {
  grpc::EnableDefaultHealthCheckService(true);
  // The built-in health service has no descriptor; reflection finds this one by its name.
  static_cast<void>(grpc::health::v1::HealthCheckRequest::descriptor());
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();

  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(options_.listen, credentials, &port);
  // Otherwise a second server would share the port and silently take some of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  LimitConnections(options_, builder);
  service_->RegisterWith(builder);

  // A first call may lose the device, and so reach Stop, before BuildAndStart returns.
  const std::lock_guard lock(mutex_);
  grpc_server_ = builder.BuildAndStart();
  if (grpc_server_ == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot listen on ", options_.listen, ": it is in use, or not an address of this host",
        options_.security.tls_cert.empty()
            ? ""
            : ", or --tls_cert and --tls_key do not match, or the key has a passphrase"));
  }
  grpc_server_->GetHealthCheckService()->SetServingStatus("logitd.v1.SamplerService", true);
  has_listened_ = health_.ready = true;
  address_ = BoundAddress(options_.listen, port);
  spdlog::info("listening on {}", address_);
  return absl::OkStatus();
}

void Server::RequestStop() { Stop(absl::OkStatus()); }

void Server::Stop(const absl::Status& cause) {
  const std::lock_guard lock(mutex_);
  cause_.Update(cause);
  health_.ready = false;
  health_.live = cause_.ok();
  if (std::exchange(stopping_, true)) return;
  grpc_server_->GetHealthCheckService()->Shutdown();
  stop_requested_.notify_all();
}

absl::Status Server::AwaitStop() {
  std::unique_lock lock(mutex_);
  stop_requested_.wait(lock, [this] { return stopping_; });
  return cause_;
}

absl::Status Server::Wait() {
  AwaitStop().IgnoreError();
  const absl::Time deadline = absl::Now() + options_.drain_timeout;
  service_->EndStreams();
  engine_->Drain(deadline);
  regions_.reset();
  service_->AwaitIdle(deadline);
  // What remains would hold gRPC to any deadline: watchers of health, and idle connections.
  grpc_server_->Shutdown(absl::ToChronoTime(absl::Now() + absl::Seconds(1)));
  return AwaitStop();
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
  const admission::MemoryGuard guard(options.max_memory_bytes / 8 * kGuardEighths,
                                     [&server] { (*server)->Shed(); });
  std::thread watcher([&server] {
    const sigset_t signals = StopSignals();
    int signal = 0;
    sigwait(&signals, &signal);
    (*server)->RequestStop();
  });
  // A thread that is stuck in a launch can never be joined. Its caller learns from the closed
  // connection.
  const bool is_lost = !(*server)->AwaitStop().ok();
  admission::Watchdog last_resort(kExitTime +
                                  (is_lost ? absl::ZeroDuration() : options.drain_timeout));
  const auto watch = last_resort.Start([&server] {
    spdlog::warn("not waiting any longer for the calls that still run");
    std::_Exit(ExitCodeFor((*server)->AwaitStop()));
  });
  const absl::Status cause = (*server)->Wait();
  pthread_kill(watcher.native_handle(), SIGINT);  // It still waits if a device was lost.
  watcher.join();
  return ExitCodeFor(cause);
}

}  // namespace logitd::app
