#include "client/cli/health.h"

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <future>

#include "absl/time/clock.h"
#include "grpc/health/v1/health.pb.h"
#include "proto/wire/status.h"

namespace logitd::cli {

absl::StatusOr<std::string> CheckHealth(const Client& client, absl::Duration timeout) {
  using grpc::health::v1::HealthCheckRequest;
  using grpc::health::v1::HealthCheckResponse;
  if (client.channel() == nullptr) return client.GetInfo().status();
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  const HealthCheckRequest request;
  HealthCheckResponse response;
  const auto done = std::make_shared<std::promise<grpc::Status>>();
  grpc::TemplatedGenericStub<HealthCheckRequest, HealthCheckResponse>(client.channel())
      .UnaryCall(&context, "/grpc.health.v1.Health/Check", {}, &request, &response,
                 [done](const grpc::Status& status) { done->set_value(status); });
  const grpc::Status status = done->get_future().get();
  if (status.ok()) return std::string(HealthCheckResponse::ServingStatus_Name(response.status()));
  return wire::FromGrpc(status);
}

}  // namespace logitd::cli
