// The life of a unary call and of a stream. Both take their messages as bytes, so that one that
// does not parse gets an answer of ours, and a stream survives it.
#pragma once

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "logitd/v1/sampler.pb.h"
#include "server/rpc/dispatch.h"

namespace logitd::rpc {

// Moves `bytes` into `incoming`, whose request is `message` or holds it. The logits stay in gRPC's
// slices.
absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& message, Incoming& incoming);

// Tells a reactor's owner that gRPC is done with it, and so that it may be destroyed.
template <typename Reactor>
using DoneHandler = std::function<void(Reactor*)>;

class UnaryReactor final : public grpc::ServerUnaryReactor, public Caller {
 public:
  UnaryReactor(grpc::CallbackServerContext& context, grpc::ByteBuffer* response,
               DoneHandler<UnaryReactor> on_done)
      : context_(context), response_(response), on_done_(std::move(on_done)) {}

  [[nodiscard]] bool IsGone() const override { return cancelled_; }
  void Reply(const v1::StreamResponse& reply, Ticket ticket) override;

 private:
  void OnCancel() override { cancelled_ = true; }
  void OnDone() override {
    ticket_.reset();
    std::exchange(on_done_, nullptr)(this);
  }

  grpc::CallbackServerContext& context_;
  Ticket ticket_;
  grpc::ByteBuffer* response_;
  DoneHandler<UnaryReactor> on_done_;
  std::atomic<bool> cancelled_ = false;
};

class StreamReactor final : public grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>,
                            public Caller,
                            public std::enable_shared_from_this<StreamReactor> {
 public:
  // With this many calls unanswered a stream is not read, so a client that does not read its
  // replies is held back by flow control instead of filling the server's memory.
  static constexpr int kMaxInFlight = 16;

  using Handler = std::function<void(Incoming, std::shared_ptr<Caller>)>;

  StreamReactor(grpc::CallbackServerContext& context, Handler on_request,
                DoneHandler<StreamReactor> on_done);

  // Stops reading, and ends the stream with `status` once the replies that are due have been sent.
  void End(const grpc::Status& status);

  [[nodiscard]] bool IsGone() const override { return gone_; }
  void Reply(const v1::StreamResponse& reply, Ticket ticket) override;

 private:
  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnCancel() override;
  void OnDone() override { std::exchange(on_done_, nullptr)(this); }

  // Starts whichever of a read, a write and the finish is due. Needs the mutex; gRPC never runs
  // the reactions to these on the calling thread.
  void Advance();

  struct Outgoing {
    grpc::ByteBuffer bytes;
    Ticket ticket;
  };

  grpc::CallbackServerContext& context_;
  const Handler on_request_;
  DoneHandler<StreamReactor> on_done_;
  std::atomic<bool> gone_ = false;
  grpc::ByteBuffer incoming_;

  std::mutex mutex_;
  std::deque<Outgoing> outgoing_;
  int in_flight_ = 0;  // Read, and not yet answered on the wire.
  bool reading_ = false;
  bool writing_ = false;
  bool ending_ = false;
  bool finished_ = false;
  grpc::Status final_status_;
};

}  // namespace logitd::rpc
