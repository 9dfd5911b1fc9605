#include "server/rpc/reactors.h"

#include <utility>
#include <vector>

namespace logitd::rpc {
namespace {

using Traits = grpc::SerializationTraits<google::protobuf::Message>;

// Cannot fail: the limits keep a reply under protobuf's 2 GiB.
grpc::ByteBuffer Serialize(const google::protobuf::Message& message) {
  grpc::ByteBuffer bytes;
  bool own_buffer = false;
  static_cast<void>(Traits::Serialize(message, &bytes, &own_buffer));
  return bytes;
}

const google::protobuf::Message& ResultOf(const v1::StreamResponse& reply) {
  if (reply.has_sample()) return reply.sample();
  if (reply.has_filter()) return reply.filter();
  if (reply.has_top_k()) return reply.top_k();
  return reply.verify();
}

// The buffer is destroyed last, and so frees the memory. In gRPC 1.51 a bare slice that does so
// while the resource quota is exceeded crashes, for want of an execution context.
struct Received {
  grpc::ByteBuffer bytes;
  std::vector<grpc::Slice> slices;
};

void CancelIfStalled(const Ticket& ticket, grpc::CallbackServerContext& context) {
  if (ticket != nullptr) ticket->AwaitCaller([&context] { context.TryCancel(); });
}

// Moves `bytes` into `incoming`, whose request is `message` or holds it. The logits stay in gRPC's
// slices.
absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& message,
                   Incoming& incoming) {
  const auto received = std::make_shared<Received>();
  received->bytes.Swap(&bytes);
  if (!received->bytes.Dump(&received->slices).ok()) return Unparsable(message);
  incoming.bytes = received->bytes.Length();
  wire::Rope rope;
  rope.reserve(received->slices.size());
  for (const grpc::Slice& slice : received->slices) {
    rope.emplace_back(reinterpret_cast<const char*>(slice.begin()), slice.size());
  }
  if (!wire::ParseAroundLogits(rope, message, incoming.raw)) return Unparsable(message);
  if (incoming.raw) incoming.owner = received;
  return absl::OkStatus();
}

}  // namespace

UnaryReactor::UnaryReactor(grpc::CallbackServerContext& context, Operation operation,
                           Handler on_request, DoneHandler<UnaryReactor> on_done)
    : context_(context),
      operation_(operation),
      on_request_(std::move(on_request)),
      on_done_(std::move(on_done)) {
  StartRead(&incoming_);
}

void UnaryReactor::Refuse(const absl::Status& status) {
  if (!receiving_.exchange(false)) return;
  Incoming incoming = {.parsed = status};
  operation_(incoming.request);
  on_request_(std::move(incoming), shared_from_this());
}

void UnaryReactor::OnReadDone(bool ok) {
  if (!ok) Refuse(absl::CancelledError("the call ended before its request had arrived"));
  if (!receiving_.exchange(false)) return;
  Incoming incoming;
  incoming.parsed = Parse(incoming_, *operation_(incoming.request), incoming);
  on_request_(std::move(incoming), shared_from_this());
}

void UnaryReactor::OnDone() {
  ticket_.reset();
  std::exchange(on_done_, nullptr)(this);
}

void UnaryReactor::Reply(const v1::StreamResponse& reply, Ticket ticket) {
  if (reply.has_error()) {
    Finish({static_cast<grpc::StatusCode>(reply.error().code()), reply.error().message()});
    return;
  }
  outgoing_ = Serialize(ResultOf(reply));
  ticket_ = std::move(ticket);
  CancelIfStalled(ticket_, context_);
  StartWriteAndFinish(&outgoing_, {}, grpc::Status::OK);
}

StreamReactor::StreamReactor(grpc::CallbackServerContext& context, Handler on_request,
                             DoneHandler<StreamReactor> on_done)
    : context_(context), on_request_(std::move(on_request)), on_done_(std::move(on_done)) {
  // gRPC holds this first read back until the method's handler has returned the reactor.
  Advance();
}

void StreamReactor::End(const grpc::Status& status) {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(ending_, true)) final_status_ = status;
  Advance();
}

bool StreamReactor::IsEnding() {
  const std::lock_guard lock(mutex_);
  return ending_;
}

void StreamReactor::Reply(const v1::StreamResponse& reply, Ticket ticket) {
  grpc::ByteBuffer bytes = Serialize(reply);
  const std::lock_guard lock(mutex_);
  outgoing_.emplace_back().bytes.Swap(&bytes);
  outgoing_.back().ticket = std::move(ticket);
  Advance();
}

void StreamReactor::OnReadDone(bool ok) {
  if (!ok) {
    End(grpc::Status::OK);
    return;
  }
  grpc::ByteBuffer bytes;
  {
    const std::lock_guard lock(mutex_);
    if (ending_) return;
    bytes.Swap(&incoming_);
    reading_ = false;
    ++in_flight_;
  }
  Incoming incoming;
  incoming.parsed = Parse(bytes, incoming.request, incoming);
  on_request_(std::move(incoming), shared_from_this());
  // Only now, since starting a read writes to the socket, which should not delay this call.
  const std::lock_guard lock(mutex_);
  Advance();
}

void StreamReactor::OnWriteDone(bool ok) {
  if (!ok) OnCancel();
  const std::lock_guard lock(mutex_);
  writing_ = false;
  outgoing_.pop_front();
  --in_flight_;
  Advance();
}

void StreamReactor::OnCancel() {
  gone_ = true;
  End(grpc::Status::CANCELLED);
}

void StreamReactor::Advance() {
  if (finished_) return;
  if (gone_ && !writing_) {
    in_flight_ -= static_cast<int>(outgoing_.size());
    outgoing_.clear();
  }
  if (!writing_ && !outgoing_.empty()) {
    writing_ = true;
    CancelIfStalled(outgoing_.front().ticket, context_);
    StartWrite(&outgoing_.front().bytes);
  }
  if (!reading_ && !ending_ && in_flight_ < kMaxInFlight) {
    reading_ = true;
    StartRead(&incoming_);
  }
  if (ending_ && in_flight_ == 0) {
    finished_ = true;
    Finish(final_status_);
  }
}

}  // namespace logitd::rpc
