#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/security/credentials.h>

#include <memory>
#include <string>

#include "logitd/client.h"

namespace logitd::client {

enum class Use {
  kUnary,    // gRPC retries these calls.
  kStreams,  // On a connection of its own, and with no retries.
};

struct Destination {
  std::string target;
  std::shared_ptr<grpc::ChannelCredentials> credentials;
  std::string server_name;
};

// Reads the files of the credentials.
absl::StatusOr<Destination> Resolve(const std::string& target, const ClientOptions& options);

std::shared_ptr<grpc::Channel> NewChannel(const Destination& destination, Use use);

}  // namespace logitd::client
