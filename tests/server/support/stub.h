// The generated client, which sends requests just as they are.
#pragma once

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <string>

#include "absl/status/status.h"
#include "logitd/v1/sampler.grpc.pb.h"
#include "proto/wire/status.h"

namespace logitd::testing {

using Stub = v1::SamplerService::Stub;

inline std::shared_ptr<grpc::Channel> Connect(const std::string& address) {
  return grpc::CreateChannel(address, grpc::InsecureChannelCredentials());
}

}  // namespace logitd::testing
