#include "server/telemetry/admin.h"

#include <civetweb.h>

#include <chrono>
#include <future>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace logitd::telemetry {
namespace {

int Send(mg_connection* connection, int code, const std::string& body) {
  mg_printf(connection,
            "HTTP/1.1 %d %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
            "Content-Length: %zu\r\nConnection: close\r\n\r\n",
            code, mg_get_response_code_text(connection, code), body.size());
  if (absl::string_view(mg_get_request_info(connection)->request_method) != "HEAD") {
    mg_write(connection, body.data(), body.size());
  }
  return code;
}

int SendProbe(mg_connection* connection, bool passes, const char* failure) {
  return passes ? Send(connection, 200, "ok\n") : Send(connection, 503, failure);
}

}  // namespace

absl::StatusOr<std::unique_ptr<AdminPort>> AdminPort::Open(const std::string& address,
                                                           const Metrics& metrics,
                                                           const Health& health) {
  std::unique_ptr<AdminPort> admin(new AdminPort(metrics, health));
  admin->host_ = address.substr(0, address.rfind(':'));
  // The timeout keeps a silent connection from holding a thread that a probe needs.
  const char* options[] = {"listening_ports",    address.c_str(), "num_threads", "8",
                           "request_timeout_ms", "2000",          nullptr};
  mg_callbacks callbacks{};
  callbacks.begin_request = Answer;
  admin->context_ = mg_start(&callbacks, admin.get(), options);
  if (admin->context_ != nullptr) return admin;
  return absl::FailedPreconditionError(
      absl::StrCat("--admin_listen=", address,
                   ": it is in use, or not an address of this host; an empty value turns it off"));
}

AdminPort::~AdminPort() {
  if (context_ == nullptr) return;
  // CivetWeb looks for the request to stop only every two seconds, or when a connection comes.
  const int bound = port();
  const auto stopped = std::async(std::launch::async, mg_stop, context_);
  while (stopped.wait_for(std::chrono::milliseconds(10)) == std::future_status::timeout) {
    char error[128];
    mg_close_connection(mg_connect_client(host_.c_str(), bound, 0, error, sizeof error));
  }
}

int AdminPort::port() const {
  mg_server_port bound{};
  mg_get_server_ports(context_, 1, &bound);
  return bound.port;
}

int AdminPort::Answer(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  const auto& self = *static_cast<const AdminPort*>(request.user_data);
  const absl::string_view path = absl::NullSafeStringView(request.local_uri);
  if (path == "/metrics") return Send(connection, 200, self.metrics_.Render());
  if (path == "/livez") return SendProbe(connection, self.health_.live, "a device is lost\n");
  if (path == "/readyz") return SendProbe(connection, self.health_.ready, "not serving\n");
  return Send(connection, 404, "this port serves /metrics, /livez and /readyz\n");
}

}  // namespace logitd::telemetry
