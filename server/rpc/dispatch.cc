#include "server/rpc/dispatch.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/api/validate.h"
#include "proto/wire/decode.h"
#include "proto/wire/demand.h"
#include "server/rpc/outputs.h"
#include "server/rpc/reply.h"
#include "server/rpc/strict.h"

namespace logitd::rpc {
namespace {

// Where a request's reply goes, and what is counted and held on its way.
struct ReturnPath {
  void Send(const v1::StreamResponse& reply) {
    metrics.CountRequest(operation, static_cast<absl::StatusCode>(reply.error().code()));
    caller->Reply(reply, std::move(ticket));
  }

  telemetry::Metrics& metrics;
  telemetry::Operation operation;
  std::shared_ptr<Caller> caller;
  Ticket ticket;
};

telemetry::Operation OperationOf(const v1::StreamRequest& request) {
  if (request.has_sample()) return telemetry::Operation::kSample;
  if (request.has_filter()) return telemetry::Operation::kFilter;
  if (request.has_top_k()) return telemetry::Operation::kTopK;
  return request.has_verify() ? telemetry::Operation::kVerify : telemetry::Operation::kUnknown;
}

// Integers take more room parsed than on the wire. A few are not worth the time of measuring.
size_t SizeOf(const Incoming& incoming) {
  constexpr size_t kFewBytes = 2048;
  size_t parsed = incoming.bytes;
  if (incoming.raw) {
    for (const absl::string_view part : *incoming.raw) parsed -= part.size();
  }
  return std::max(incoming.bytes, parsed > kFewBytes ? incoming.request.SpaceUsedLong() : 0);
}

// A request and its reply, from decoding to the answer.
template <typename Request, typename Response, typename KernelCall>
class Exchange final : public engine::Job {
 public:
  using ReplyField = Response* (v1::StreamResponse::*)();

  Exchange(uint64_t id, Request request, ReplyField field, ReturnPath path)
      : request_(std::move(request)),
        form_(wire::LogitsOf(request_).has_floats() ? wire::Form::kLists : wire::Form::kRaw),
        outputs_(form_),
        reply_(*(envelope_.*field)()),
        path_(std::move(path)) {
    envelope_.set_id(id);
  }

  absl::Status Prepare(Incoming& incoming, const v1::Limits& limits) {
    const v1::Tensor& tensor = wire::LogitsOf(request_);
    auto logits = Locate(tensor, wire::kLogitsField<Request>, incoming, limits);
    if (!logits.ok()) return logits.status();
    logits_ = std::move(*logits);
    owner_ = std::move(incoming.owner);
    if constexpr (requires { request_.seeding(); }) wire::FixSeed(*request_.mutable_seeding());
    auto decoded = wire::Decode(request_, logits_.view, incoming.RegionBytes());
    if (!decoded.ok()) return decoded.status();
    if (decoded->region_bytes > 0) {
      region_ = {incoming.region->data, incoming.region->size, incoming.region->place};
      logits_.gpu = incoming.region->gpu;
    }
    if (decoded->wanted.in_place && !tensor.has_region()) {
      return absl::InvalidArgumentError("in_place needs logits in a shared region");
    }
    const wire::Demand demand = wire::DemandOf(*decoded, form_);
    absl::Status affordable = wire::CheckDemand(demand, limits);
    if (affordable.ok())
      affordable = path_.ticket->ReserveReply(static_cast<int64_t>(demand.reply_bytes));
    if (!affordable.ok()) return affordable;
    Bind(decoded->call, decoded->wanted, outputs_, reply_);
    call_ = decoded->call;
    arrays_ = std::move(decoded->arrays);
    return Validate(call_, Memory::kHost);
  }

  [[nodiscard]] const Call& call() const override { return call_; }
  [[nodiscard]] std::span<const Chunk> logits() const override { return logits_.chunks; }
  [[nodiscard]] Chunk region() const override { return region_; }
  [[nodiscard]] int gpu() const override { return logits_.gpu; }
  [[nodiscard]] bool IsAbandoned() const override { return path_.caller->IsGone(); }

  void Finish(const absl::Status& status) override {
    if (!status.ok()) {
      path_.Send(ErrorReply(envelope_.id(), status));
      return;
    }
    outputs_.Deliver();
    Complete(std::get<KernelCall>(call_), reply_);
    path_.metrics.CountRows(
        absl::MakeConstSpan(std::get<KernelCall>(call_).statuses, reply_.statuses_size()));
    path_.Send(envelope_);
  }

 private:
  Request request_;
  LocatedLogits logits_;
  Chunk region_;
  std::shared_ptr<void> owner_;
  wire::Form form_;
  wire::Arrays arrays_;
  Outputs outputs_;
  Call call_;
  v1::StreamResponse envelope_;
  Response& reply_;
  ReturnPath path_;
};

}  // namespace

v1::StreamResponse ErrorReply(uint64_t id, const absl::Status& status) {
  v1::StreamResponse reply;
  reply.set_id(id);
  reply.mutable_error()->set_code(status.raw_code());
  reply.mutable_error()->set_message(std::string(status.message()));
  return reply;
}

absl::Status Unparsable(const google::protobuf::Message& message) {
  return absl::InvalidArgumentError(
      absl::StrCat("the message does not parse as ", message.GetDescriptor()->full_name()));
}

void Dispatch(Incoming incoming, const v1::Limits& limits, const Pipeline& pipeline,
              std::shared_ptr<Caller> caller) {
  v1::StreamRequest& request = incoming.request;
  const auto submitter =
      caller->Waits() ? engine::Submitter::kWaits : engine::Submitter::kServesOthers;
  ReturnPath path = {pipeline.metrics, OperationOf(request), std::move(caller)};
  if (!incoming.parsed.ok()) return path.Send(ErrorReply(0, incoming.parsed));
  auto ticket = pipeline.admission.Admit(path.caller.get(), static_cast<int64_t>(SizeOf(incoming)));
  const absl::Status accepted = ticket.ok() ? RefuseUnknown(request) : ticket.status();
  if (!accepted.ok()) return path.Send(ErrorReply(request.id(), accepted));
  path.ticket = *std::move(ticket);
  const auto start = [&]<typename KernelCall, typename Request, typename Response>(
                         std::in_place_type_t<KernelCall> /*kind*/, Request* operation,
                         Response* (v1::StreamResponse::*field)()) {
    auto job = std::make_unique<Exchange<Request, Response, KernelCall>>(
        request.id(), std::move(*operation), field, std::move(path));
    if (const absl::Status status = job->Prepare(incoming, limits); !status.ok()) {
      job->Finish(status);
      return;
    }
    pipeline.engine.Submit(std::move(job), submitter);
  };
  using Reply = v1::StreamResponse;
  switch (request.operation_case()) {
    case v1::StreamRequest::kSample:
      return start(std::in_place_type<LogitdSampleCall>, request.mutable_sample(),
                   &Reply::mutable_sample);
    case v1::StreamRequest::kFilter:
      return start(std::in_place_type<LogitdFilterCall>, request.mutable_filter(),
                   &Reply::mutable_filter);
    case v1::StreamRequest::kTopK:
      return start(std::in_place_type<LogitdTopKCall>, request.mutable_top_k(),
                   &Reply::mutable_top_k);
    case v1::StreamRequest::kVerify:
      return start(std::in_place_type<LogitdVerifyCall>, request.mutable_verify(),
                   &Reply::mutable_verify);
    case v1::StreamRequest::OPERATION_NOT_SET:
      return path.Send(
          ErrorReply(request.id(), absl::InvalidArgumentError("operation is missing")));
  }
}

}  // namespace logitd::rpc
