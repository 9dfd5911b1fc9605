#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/telemetry/metrics.h"

namespace grpc {
class ServerCredentials;
}

namespace logitd::app {

// Paths of files, which are read once.
struct Security {
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string token_file;
  bool allow_unauthenticated = false;
};

// Refuses an address beyond loopback unless callers must prove who they are, or that is waived.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> CredentialsFor(
    const std::string& listen, const Security& security, telemetry::Metrics& metrics);

}  // namespace logitd::app
