#include "server/rpc/service.h"

#include <condition_variable>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "logitd/v1/sampler.grpc.pb.h"
#include "server/rpc/dispatch.h"
#include "server/rpc/reactors.h"

namespace logitd::rpc {
namespace {

using Generated = v1::SamplerService;
using Methods = Generated::WithRawCallbackMethod_Sample<
    Generated::WithRawCallbackMethod_Filter<Generated::WithRawCallbackMethod_TopK<
        Generated::WithRawCallbackMethod_Verify<Generated::WithRawCallbackMethod_Stream<
            Generated::WithCallbackMethod_GetInfo<Generated::Service>>>>>>;

grpc::Status ShuttingDown() { return {grpc::UNAVAILABLE, "the server is shutting down"}; }

class SamplerService final : public Service, public Methods {
 public:
  SamplerService(const Pipeline& pipeline, v1::GetInfoResponse info)
      : pipeline_(pipeline), info_(std::move(info)) {}

  grpc::Service& grpc_service() override { return *this; }

  void Handle(Incoming incoming, std::shared_ptr<Caller> caller) override {
    Dispatch(std::move(incoming), info_.limits(), pipeline_, std::move(caller));
  }

  void EndStreams() override {
    const std::lock_guard lock(mutex_);
    ending_ = true;
    for (const auto& [stream, owner] : streams_) stream->End(ShuttingDown());
  }

  void AwaitIdle(absl::Time deadline) override {
    std::unique_lock lock(mutex_);
    idle_.wait_until(lock, absl::ToChronoTime(deadline), [this] { return IsIdle(); });
  }

  grpc::ServerUnaryReactor* Sample(grpc::CallbackServerContext* context, const grpc::ByteBuffer* in,
                                   grpc::ByteBuffer* out) override {
    return Unary(*context, &v1::StreamRequest::mutable_sample, in, out);
  }

  grpc::ServerUnaryReactor* Filter(grpc::CallbackServerContext* context, const grpc::ByteBuffer* in,
                                   grpc::ByteBuffer* out) override {
    return Unary(*context, &v1::StreamRequest::mutable_filter, in, out);
  }

  grpc::ServerUnaryReactor* TopK(grpc::CallbackServerContext* context, const grpc::ByteBuffer* in,
                                 grpc::ByteBuffer* out) override {
    return Unary(*context, &v1::StreamRequest::mutable_top_k, in, out);
  }

  grpc::ServerUnaryReactor* Verify(grpc::CallbackServerContext* context, const grpc::ByteBuffer* in,
                                   grpc::ByteBuffer* out) override {
    return Unary(*context, &v1::StreamRequest::mutable_verify, in, out);
  }

  grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* Stream(
      grpc::CallbackServerContext* context) override {
    const auto stream = std::make_shared<StreamReactor>(
        *context,
        [this](Incoming incoming, std::shared_ptr<Caller> caller) {
          Handle(std::move(incoming), std::move(caller));
        },
        [this](StreamReactor* done) { Forget(streams_, done); });
    const std::lock_guard lock(mutex_);
    streams_.emplace(stream.get(), stream);
    if (ending_) stream->End(ShuttingDown());
    return stream.get();
  }

  grpc::ServerUnaryReactor* GetInfo(grpc::CallbackServerContext* context,
                                    const v1::GetInfoRequest* /*request*/,
                                    v1::GetInfoResponse* response) override {
    *response = info_;
    const engine::Totals totals = pipeline_.engine.totals();
    v1::Totals& out = *response->mutable_totals();
    out.set_calls(totals.jobs);
    out.set_launches(totals.launches);
    out.set_queue_nanoseconds(absl::ToInt64Nanoseconds(totals.queued));
    out.set_copy_nanoseconds(absl::ToInt64Nanoseconds(totals.copy));
    out.set_kernel_nanoseconds(absl::ToInt64Nanoseconds(totals.kernel));
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }

 private:
  template <typename Reactor>
  using Open = std::unordered_map<Reactor*, std::shared_ptr<Reactor>>;

  [[nodiscard]] bool IsIdle() const { return calls_.empty() && streams_.empty(); }

  template <typename Reactor>
  void Forget(Open<Reactor>& open, Reactor* done) {
    const std::lock_guard lock(mutex_);
    open.erase(done);
    if (IsIdle()) idle_.notify_all();
  }

  template <typename Request>
  grpc::ServerUnaryReactor* Unary(grpc::CallbackServerContext& context,
                                  Request* (v1::StreamRequest::*operation)(),
                                  const grpc::ByteBuffer* in, grpc::ByteBuffer* out) {
    const auto reactor = std::make_shared<UnaryReactor>(
        context, out, [this](UnaryReactor* done) { Forget(calls_, done); });
    {
      const std::lock_guard lock(mutex_);
      calls_.emplace(reactor.get(), reactor);
    }
    Incoming incoming;
    // gRPC lends the buffer as const, but made it for this call alone and never reads it again.
    incoming.parsed =
        Parse(*const_cast<grpc::ByteBuffer*>(in), *(incoming.request.*operation)(), incoming);
    Handle(std::move(incoming), reactor);
    return reactor.get();
  }

  const Pipeline pipeline_;
  const v1::GetInfoResponse info_;

  std::mutex mutex_;
  std::condition_variable idle_;
  Open<UnaryReactor> calls_;
  Open<StreamReactor> streams_;
  bool ending_ = false;
};

}  // namespace

std::unique_ptr<Service> NewService(const Pipeline& pipeline, v1::GetInfoResponse info) {
  return std::make_unique<SamplerService>(pipeline, std::move(info));
}

}  // namespace logitd::rpc
