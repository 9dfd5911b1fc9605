#pragma once

#include <grpcpp/channel.h>

#include <memory>
#include <string>

#include "logitd/client.h"

namespace logitd::client {

enum class Use {
  kUnary,    // gRPC retries these calls.
  kStreams,  // On a connection of its own, and with no retries.
};

std::shared_ptr<grpc::Channel> NewChannel(const std::string& target, const ClientOptions& options,
                                          Use use);

}  // namespace logitd::client
