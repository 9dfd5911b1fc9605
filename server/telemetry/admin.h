// The HTTP port for /metrics, /livez and /readyz.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/telemetry/metrics.h"

struct mg_connection;
struct mg_context;

namespace logitd::telemetry {

struct Health {
  std::atomic<bool> live = true;
  std::atomic<bool> ready = false;
};

class AdminPort {
 public:
  // `address` is HOST:PORT.
  static absl::StatusOr<std::unique_ptr<AdminPort>> Open(const std::string& address,
                                                         const Metrics& metrics,
                                                         const Health& health);
  ~AdminPort();

  [[nodiscard]] int port() const;

 private:
  AdminPort(const Metrics& metrics, const Health& health) : metrics_(metrics), health_(health) {}
  static int Answer(mg_connection* connection);

  const Metrics& metrics_;
  const Health& health_;
  std::string host_;
  mg_context* context_ = nullptr;
};

}  // namespace logitd::telemetry
