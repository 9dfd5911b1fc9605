#include <spdlog/spdlog.h>

#include <cstdint>
#include <cstdlib>
#include <string>
#include <utility>

#include "absl/flags/flag.h"
#include "absl/time/time.h"
#include "proto/flags/parse.h"
#include "server/app/devices.h"
#include "server/app/server.h"
#include "server/telemetry/logs.h"

using logitd::app::ServerOptions;

ABSL_FLAG(std::string, listen, ServerOptions().listen,
          "HOST:PORT or unix:PATH. Port 0 picks a free one, which is logged.");
ABSL_FLAG(std::string, admin_listen, ServerOptions().admin_listen,
          "HOST:PORT for /metrics, /livez and /readyz, over plain HTTP. Empty turns it off.");
ABSL_FLAG(std::string, region_socket, ServerOptions().region_socket,
          "The Unix socket for shared memory: a path, which this user and its group may use; auto, "
          "a new one in $TMPDIR for this user alone; or empty for none.");
ABSL_FLAG(uint64_t, max_region_bytes, ServerOptions().max_region_bytes,
          "Shared host and GPU memory for all callers together.");
ABSL_FLAG(std::string, tls_cert, "", "PEM file of the server's certificate chain. Turns TLS on.");
ABSL_FLAG(std::string, tls_key, "", "PEM file of its private key.");
ABSL_FLAG(std::string, tls_client_ca, "",
          "PEM file of the authorities that must have signed each client's certificate.");
ABSL_FLAG(std::string, token_file, "", "File of the bearer token that calls must carry.");
ABSL_FLAG(bool, allow_unauthenticated, false,
          "Listen beyond loopback with neither --token_file nor --tls_client_ca.");
ABSL_FLAG(bool, log_json, false, "Log one JSON object a line.");
ABSL_FLAG(std::string, device, "auto", "auto, cpu, cuda, or several GPUs as in cuda:0,1.");
ABSL_FLAG(int, lanes, ServerOptions().lanes,
          "Calls that each device runs side by side; on a GPU, its streams.");
ABSL_FLAG(
    int, cpu_lanes, ServerOptions().cpu_lanes,
    "Beside a GPU, how many lone inline rows the CPU may sample at once, which is faster than "
    "a launch. 0 sends every call to the GPU.");
ABSL_FLAG(uint16_t, cpu_threads, 0, "Threads of the CPU back end; 0 is one for each core.");
ABSL_FLAG(int, max_queue, ServerOptions().max_queue,
          "Calls that may wait for a lane. More get RESOURCE_EXHAUSTED.");
ABSL_FLAG(int64_t, max_message_bytes, ServerOptions().max_message_bytes,
          "The largest request or reply.");
ABSL_FLAG(int, max_requests, ServerOptions().max_requests,
          "Requests that may be waiting, running or being answered. More get RESOURCE_EXHAUSTED.");
ABSL_FLAG(int64_t, max_memory_bytes, ServerOptions().max_memory_bytes,
          "Memory for all callers' messages. Past it, calls get RESOURCE_EXHAUSTED.");
ABSL_FLAG(absl::Duration, stall_timeout, ServerOptions().stall_timeout,
          "How long a client may take to receive a reply, or to answer a ping.");
ABSL_FLAG(absl::Duration, launch_timeout, ServerOptions().launch_timeout,
          "A GPU that takes longer for one launch counts as lost, and the server exits.");
ABSL_FLAG(absl::Duration, max_connection_age, ServerOptions().max_connection_age,
          "Asks clients to reconnect this often, which makes them discover new replicas.");
ABSL_FLAG(absl::Duration, drain_timeout, ServerOptions().drain_timeout,
          "How long accepted calls may take to finish after SIGTERM.");

int main(int argc, char** argv) {
  logitd::app::BlockStopSignals();
  const auto arguments = logitd::flags::Parse(
      {.name = "logitd", .usage = "samples tokens from logits, over gRPC.", .source = __FILE__},
      argc, argv);
  logitd::telemetry::SetUpLogs(absl::GetFlag(FLAGS_log_json));
  if (!arguments.empty()) {
    spdlog::error("unexpected argument {}; see --help", arguments.front());
    return EXIT_FAILURE;
  }

  const std::string device = absl::GetFlag(FLAGS_device);
  auto backends = logitd::app::OpenDevices(device, absl::GetFlag(FLAGS_cpu_threads));
  if (!backends.ok()) {
    spdlog::error("--device={}: {}", device, std::string(backends.status().message()));
    return EXIT_FAILURE;
  }
  ServerOptions options;
  options.listen = absl::GetFlag(FLAGS_listen);
  options.admin_listen = absl::GetFlag(FLAGS_admin_listen);
  options.region_socket = absl::GetFlag(FLAGS_region_socket);
  options.max_region_bytes = absl::GetFlag(FLAGS_max_region_bytes);
  options.security = {.tls_cert = absl::GetFlag(FLAGS_tls_cert),
                      .tls_key = absl::GetFlag(FLAGS_tls_key),
                      .tls_client_ca = absl::GetFlag(FLAGS_tls_client_ca),
                      .token_file = absl::GetFlag(FLAGS_token_file),
                      .allow_unauthenticated = absl::GetFlag(FLAGS_allow_unauthenticated)};
  options.lanes = absl::GetFlag(FLAGS_lanes);
  options.cpu_lanes = absl::GetFlag(FLAGS_cpu_lanes);
  options.max_queue = absl::GetFlag(FLAGS_max_queue);
  options.max_requests = absl::GetFlag(FLAGS_max_requests);
  options.max_message_bytes = absl::GetFlag(FLAGS_max_message_bytes);
  options.max_memory_bytes = absl::GetFlag(FLAGS_max_memory_bytes);
  options.stall_timeout = absl::GetFlag(FLAGS_stall_timeout);
  // On a busy CPU a valid call can take any time, and must not end the process.
  const bool on_cpu = backends->front()->Info().backend == "cpu";
  options.launch_timeout = on_cpu ? absl::InfiniteDuration() : absl::GetFlag(FLAGS_launch_timeout);
  options.max_connection_age = absl::GetFlag(FLAGS_max_connection_age);
  options.drain_timeout = absl::GetFlag(FLAGS_drain_timeout);
  return logitd::app::Serve(options, *std::move(backends));
}
