#include "server/telemetry/logs.h"

#include <google/protobuf/util/json_util.h>
#include <google/protobuf/wrappers.pb.h>
#include <grpc/support/log.h>
#include <grpcpp/version_info.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <memory>
#include <string>
#include <utility>

namespace logitd::telemetry {
namespace {

class QuotedMessage final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& line, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    google::protobuf::StringValue message;
    message.set_value(line.payload.data(), line.payload.size());
    std::string json;
    if (!google::protobuf::util::MessageToJsonString(message, &json).ok()) json = "null";
    out.append(json.data(), json.data() + json.size());
  }

  [[nodiscard]] std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<QuotedMessage>();
  }
};

}  // namespace

void SetUpLogs(bool json) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("logitd"));
  if (json) {
    auto formatter = std::make_unique<spdlog::pattern_formatter>(spdlog::pattern_time_type::utc);
    formatter->add_flag<QuotedMessage>('*').set_pattern(
        R"({"time":"%Y-%m-%dT%H:%M:%S.%fZ","level":"%l","message":%*})");
    spdlog::set_formatter(std::move(formatter));
  }
  // Newer releases of gRPC log through abseil, and have no such hook.
#if GRPC_CPP_VERSION_MAJOR == 1 && GRPC_CPP_VERSION_MINOR < 65
  gpr_set_log_function([](gpr_log_func_args* line) {
    spdlog::log(line->severity == GPR_LOG_SEVERITY_ERROR ? spdlog::level::err : spdlog::level::info,
                "gRPC: {}", line->message);
  });
#endif
}

}  // namespace logitd::telemetry
