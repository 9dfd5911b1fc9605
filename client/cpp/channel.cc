#include "client/cpp/channel.h"

#include <grpc/grpc.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>

#include <limits>
#include <mutex>

#include "proto/wire/secrets.h"

namespace logitd::client {
namespace {

// The service holds no state and the seed is fixed beforehand, so a retry gives the same reply.
// Watching health takes a replica out of the rotation as soon as it starts to stop.
// CANCELLED is what gRPC answers in the instant that a server closes.
constexpr const char* kServiceConfig = R"({
  "loadBalancingConfig": [{"round_robin": {}}],
  "healthCheckConfig": {"serviceName": ""},
  "methodConfig": [{
    "name": [{"service": "logitd.v1.SamplerService"}],
    "retryPolicy": {"maxAttempts": 5, "initialBackoff": "0.05s", "maxBackoff": "1s",
                    "backoffMultiplier": 2, "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"]}
  }]
})";

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> ForGrpc(const Credentials& given) {
  if (given.tls_cert.empty() != given.tls_key.empty()) {
    return absl::InvalidArgumentError("tls_cert and tls_key go together");
  }
  const auto read = wire::ReadSecrets({.ca = given.tls_ca,
                                       .cert = given.tls_cert,
                                       .key = given.tls_key,
                                       .token = given.token_file});
  if (!read.ok()) return read.status();
  auto tls = grpc::SslCredentials(
      {.pem_root_certs = read->ca, .pem_private_key = read->key, .pem_cert_chain = read->cert});
  if (read->token.empty()) return tls;
  return grpc::CompositeChannelCredentials(tls, grpc::AccessTokenCredentials(read->token));
}

}  // namespace

absl::StatusOr<Destination> Resolve(const std::string& target, const ClientOptions& options) {
  if (!options.credentials) return Destination{target, grpc::InsecureChannelCredentials()};
  const auto credentials = ForGrpc(*options.credentials);
  if (!credentials.ok()) return credentials.status();
  return Destination{target, *credentials, options.credentials->tls_server_name};
}

std::shared_ptr<grpc::Channel> NewChannel(const Destination& destination, Use use) {
  // Never undone: gRPC shuts down with its last user, which after large writes takes 1.51 ten
  // seconds, and the destructor of a program's last Client would wait for that.
  static std::once_flag started;
  std::call_once(started, grpc_init);

  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // The server bounds its replies.
  arguments.SetServiceConfigJSON(kServiceConfig);
  // By default a replica that is back may go unused for two minutes.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 5000);
  if (!destination.server_name.empty()) arguments.SetSslTargetNameOverride(destination.server_name);
  if (use == Use::kUnary) {
    // By default gRPC retries no request over 256 KiB, which is less than one row.
    arguments.SetInt(GRPC_ARG_PER_RPC_RETRY_BUFFER_SIZE, std::numeric_limits<int>::max());
  } else {
    // A retry buffer would hold on to the caller's logits after their call.
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  }
  return grpc::CreateCustomChannel(destination.target, destination.credentials, arguments);
}

}  // namespace logitd::client
