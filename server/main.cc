#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <cstdint>
#include <cstdlib>
#include <string>
#include <utility>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/time/time.h"
#include "server/app/devices.h"
#include "server/app/server.h"

using logitd::app::ServerOptions;

ABSL_FLAG(std::string, listen, ServerOptions().listen,
          "HOST:PORT or unix:PATH. Port 0 picks a free one, which is logged.");
ABSL_FLAG(std::string, device, "auto", "auto, cpu, cuda, or several GPUs as in cuda:0,1.");
ABSL_FLAG(int, lanes, ServerOptions().lanes,
          "Calls that each device runs side by side; on a GPU, its streams.");
ABSL_FLAG(uint16_t, cpu_threads, 0, "Threads of the CPU back end; 0 is one for each core.");
ABSL_FLAG(int, max_queue, ServerOptions().max_queue,
          "Calls that may wait for a lane. More get RESOURCE_EXHAUSTED.");
ABSL_FLAG(int64_t, max_message_bytes, ServerOptions().max_message_bytes,
          "The largest request or reply.");
ABSL_FLAG(absl::Duration, drain_timeout, ServerOptions().drain_timeout,
          "How long accepted calls may take to finish after SIGTERM.");

int main(int argc, char** argv) {
  logitd::app::BlockStopSignals();
  absl::SetProgramUsageMessage("samples tokens from logits, over gRPC.");
  absl::FlagsUsageConfig usage;
  usage.contains_help_flags = [](absl::string_view file) { return file == "logitd"; };
  usage.version_string = [] { return "logitd " LOGITD_VERSION "\n"; };
  usage.normalize_filename = [](absl::string_view file) {
    return file == __FILE__ ? "logitd" : std::string(file);
  };
  absl::SetFlagsUsageConfig(usage);
  const auto arguments = absl::ParseCommandLine(argc, argv);
  spdlog::set_default_logger(spdlog::stderr_logger_mt("logitd"));
  if (arguments.size() > 1) {
    spdlog::error("unexpected argument {}; see --help", arguments[1]);
    return EXIT_FAILURE;
  }

  const std::string device = absl::GetFlag(FLAGS_device);
  auto backends = logitd::app::OpenDevices(device, absl::GetFlag(FLAGS_cpu_threads));
  if (!backends.ok()) {
    spdlog::error("--device={}: {}", device, std::string(backends.status().message()));
    return EXIT_FAILURE;
  }
  return logitd::app::Serve({.listen = absl::GetFlag(FLAGS_listen),
                             .lanes = absl::GetFlag(FLAGS_lanes),
                             .max_queue = absl::GetFlag(FLAGS_max_queue),
                             .max_message_bytes = absl::GetFlag(FLAGS_max_message_bytes),
                             .drain_timeout = absl::GetFlag(FLAGS_drain_timeout)},
                            *std::move(backends));
}
