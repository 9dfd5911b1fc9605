// The life of a unary call and of a stream. Both take their messages as bytes, so that one that
// does not parse gets an answer of ours, and a stream survives it.
#pragma once

#include <grpcpp/generic/async_generic_service.h>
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

using Handler = std::function<void(Incoming, std::shared_ptr<Caller>)>;

// Tells a reactor's owner that gRPC is done with it, and so that it may be destroyed.
template <typename Reactor>
using DoneHandler = std::function<void(Reactor*)>;

// It reads its one message as a stream would, so that it can be refused before that has arrived.
class UnaryReactor final : public grpc::ServerGenericBidiReactor,
                           public Caller,
                           public std::enable_shared_from_this<UnaryReactor> {
 public:
  // Makes the operation's request in an envelope.
  using Operation = google::protobuf::Message* (*)(v1::StreamRequest&);

  UnaryReactor(grpc::CallbackServerContext& context, Operation operation, Handler on_request,
               DoneHandler<UnaryReactor> on_done);

  [[nodiscard]] bool IsReceiving() const { return receiving_; }
  // Answers with the error, unless the message has arrived.
  void Refuse(const absl::Status& status);

  [[nodiscard]] bool IsGone() const override { return cancelled_; }
  void Reply(const v1::StreamResponse& reply, Ticket ticket) override;

 private:
  void OnReadDone(bool ok) override;
  void OnCancel() override { cancelled_ = true; }
  void OnDone() override;

  grpc::CallbackServerContext& context_;
  const Operation operation_;
  const Handler on_request_;
  DoneHandler<UnaryReactor> on_done_;
  std::atomic<bool> receiving_ = true;
  std::atomic<bool> cancelled_ = false;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
  Ticket ticket_;
};

class StreamReactor final : public grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>,
                            public Caller,
                            public std::enable_shared_from_this<StreamReactor> {
 public:
  // With this many calls unanswered a stream is not read, so a client that does not read its
  // replies is held back by flow control instead of filling the server's memory.
  static constexpr int kMaxInFlight = 16;

  StreamReactor(grpc::CallbackServerContext& context, Handler on_request,
                DoneHandler<StreamReactor> on_done);

  // Stops reading, and ends the stream with `status` once the replies that are due have been sent.
  void End(const grpc::Status& status);
  [[nodiscard]] bool IsEnding();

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
