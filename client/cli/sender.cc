#include "client/cli/sender.h"

#include <grpcpp/channel.h>

#include <memory>

#include "absl/time/clock.h"
#include "logitd/v1/sampler.grpc.pb.h"
#include "proto/wire/status.h"

namespace logitd::cli {

absl::StatusOr<Sender> NewSender(const Client& client, absl::string_view transport,
                                 const Workload& workload, int caller, absl::Duration timeout) {
  const wire::TensorView view = workload.LogitsOf(caller);
  if (transport == "generated") {
    const auto stub = std::make_shared<v1::SamplerService::Stub>(client.channel());
    return [=, &workload](uint64_t step) -> absl::StatusOr<v1::SampleResponse> {
      v1::SampleRequest request = workload.Request(caller, step);
      *request.mutable_logits() = wire::Pack(view);
      grpc::ClientContext context;
      context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
      v1::SampleResponse reply;
      const grpc::Status status = stub->Sample(&context, request, &reply);
      if (status.ok()) return reply;
      return wire::FromGrpc(status);
    };
  }
  Logits logits = AsLogits(view);
  std::optional<Buffer> buffer;
  if (transport != "inline") {
    const BufferKind kind = transport == "gpu" ? BufferKind::kGpu : BufferKind::kHost;
    absl::StatusOr<Buffer> made = client.NewBuffer(view.PackedBytes(), kind, {.timeout = timeout});
    if (!made.ok()) return made.status();
    if (auto status = made->Write(view.data, view.PackedBytes()); !status.ok()) return status;
    logits.data = made->data();
    buffer = std::move(*made);
  }
  return [&client, &workload, logits, buffer, caller, timeout](uint64_t step) {
    return client.Sample(logits, workload.Request(caller, step), {.timeout = timeout});
  };
}

}  // namespace logitd::cli
