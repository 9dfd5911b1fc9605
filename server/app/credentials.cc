#include "server/app/credentials.h"

#include <grpcpp/security/auth_metadata_processor.h>
#include <grpcpp/security/server_credentials.h>

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "proto/wire/secrets.h"
#include "server/app/address.h"

namespace logitd::app {
namespace {

// Its time depends on the length of `given` alone.
bool IsSameSecret(absl::string_view given, absl::string_view secret) {
  volatile size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference = difference | static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

// gRPC asks this before it reads a call's message. Health is open, for probes and load balancers.
class TokenCheck final : public grpc::AuthMetadataProcessor {
 public:
  TokenCheck(std::string token, telemetry::Metrics& metrics)
      : token_(std::move(token)), metrics_(metrics) {}

  [[nodiscard]] bool IsBlocking() const override { return false; }

  grpc::Status Process(const InputMetadata& metadata, grpc::AuthContext* /*context*/,
                       OutputMetadata* /*consumed*/, OutputMetadata* /*response*/) override {
    const auto value = [&metadata](const char* key) -> absl::string_view {
      const auto found = metadata.find(key);
      if (found == metadata.end()) return {};
      return {found->second.data(), found->second.size()};
    };
    constexpr absl::string_view kScheme = "Bearer ";
    const absl::string_view header = value("authorization");
    if (absl::StartsWith(value(":path"), "/grpc.health.v1.Health/") ||
        (absl::StartsWithIgnoreCase(header, kScheme) &&
         IsSameSecret(header.substr(kScheme.size()), token_))) {
      return grpc::Status::OK;
    }
    metrics_.CountRequest(telemetry::Operation::kUnknown, absl::StatusCode::kUnauthenticated);
    return {grpc::UNAUTHENTICATED,
            header.empty() ? "this server needs a bearer token" : "the bearer token is wrong"};
  }

 private:
  const std::string token_;
  telemetry::Metrics& metrics_;
};

absl::Status Check(const std::string& listen, const Security& security) {
  if (security.tls_cert.empty() != security.tls_key.empty()) {
    return absl::InvalidArgumentError("--tls_cert and --tls_key go together");
  }
  const bool authenticates = !security.tls_client_ca.empty() || !security.token_file.empty();
  if (authenticates && security.tls_cert.empty()) {
    return absl::InvalidArgumentError(
        "--token_file and --tls_client_ca need TLS: pass --tls_cert and --tls_key");
  }
  if (authenticates || security.allow_unauthenticated || IsLocal(listen)) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "--listen=", listen,
      " is not loopback, so anyone who reaches it could call: use TLS with --token_file or "
      "--tls_client_ca, or pass --allow_unauthenticated"));
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> CredentialsFor(
    const std::string& listen, const Security& security, telemetry::Metrics& metrics) {
  if (absl::Status status = Check(listen, security); !status.ok()) return status;
  if (security.tls_cert.empty()) return grpc::InsecureServerCredentials();
  const auto read = wire::ReadSecrets({.ca = security.tls_client_ca,
                                       .cert = security.tls_cert,
                                       .key = security.tls_key,
                                       .token = security.token_file});
  if (!read.ok()) return read.status();
  grpc::SslServerCredentialsOptions options(
      read->ca.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                       : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = read->ca;
  options.pem_key_cert_pairs.push_back({.private_key = read->key, .cert_chain = read->cert});
  std::shared_ptr<grpc::ServerCredentials> credentials = grpc::SslServerCredentials(options);
  if (!read->token.empty()) {
    credentials->SetAuthMetadataProcessor(std::make_shared<TokenCheck>(read->token, metrics));
  }
  return credentials;
}

}  // namespace logitd::app
