#include "client/cpp/channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>

#include <limits>

namespace logitd::client {
namespace {

// The service holds no state and the seed is fixed beforehand, so a retry gives the same reply.
constexpr const char* kServiceConfig = R"({
  "methodConfig": [{
    "name": [{"service": "logitd.v1.SamplerService"}],
    "retryPolicy": {"maxAttempts": 3, "initialBackoff": "0.05s", "maxBackoff": "1s",
                    "backoffMultiplier": 4, "retryableStatusCodes": ["UNAVAILABLE"]}
  }]
})";

}  // namespace

std::shared_ptr<grpc::Channel> NewChannel(const std::string& target,
                                          const ClientOptions& /*options*/, Use use) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // The server bounds its replies.
  arguments.SetServiceConfigJSON(kServiceConfig);
  if (use == Use::kUnary) {
    // By default gRPC retries no request over 256 KiB, which is less than one row.
    arguments.SetInt(GRPC_ARG_PER_RPC_RETRY_BUFFER_SIZE, std::numeric_limits<int>::max());
  } else {
    // A retry buffer would hold on to the caller's logits after their call.
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  }
  return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace logitd::client
