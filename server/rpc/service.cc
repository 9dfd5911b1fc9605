#include "server/rpc/service.h"

#include <grpcpp/server_builder.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/strings/strip.h"
#include "logitd/v1/sampler.grpc.pb.h"
#include "server/rpc/dispatch.h"
#include "server/rpc/heartbeat.h"
#include "server/rpc/reactors.h"

namespace logitd::rpc {
namespace {

using Generated = v1::SamplerService;
using Methods = Generated::WithGenericMethod_Sample<
    Generated::WithGenericMethod_Filter<Generated::WithGenericMethod_TopK<
        Generated::WithGenericMethod_Verify<Generated::WithRawCallbackMethod_Stream<
            Generated::WithCallbackMethod_GetInfo<Generated::Service>>>>>>;

template <auto kField>
google::protobuf::Message* Field(v1::StreamRequest& envelope) {
  return (envelope.*kField)();
}

// Null for a method that does not exist.
UnaryReactor::Operation OperationAt(absl::string_view path) {
  if (!absl::ConsumePrefix(&path, "/logitd.v1.SamplerService/")) return nullptr;
  if (path == "Sample") return Field<&v1::StreamRequest::mutable_sample>;
  if (path == "Filter") return Field<&v1::StreamRequest::mutable_filter>;
  if (path == "TopK") return Field<&v1::StreamRequest::mutable_top_k>;
  return path == "Verify" ? Field<&v1::StreamRequest::mutable_verify> : nullptr;
}

constexpr const char* kOutOfMemory = "the server is overloaded: too many messages are arriving";

grpc::Status ShuttingDown() { return {grpc::UNAVAILABLE, "the server is shutting down"}; }

class SamplerService final : public Service, public Methods, public grpc::CallbackGenericService {
 public:
  SamplerService(const Pipeline& pipeline, v1::GetInfoResponse info)
      : pipeline_(pipeline), info_(std::move(info)) {}

  void RegisterWith(grpc::ServerBuilder& builder) override {
    builder.RegisterService(this).RegisterCallbackGenericService(this);
  }

  void Handle(Incoming incoming, std::shared_ptr<Caller> caller) override {
    Dispatch(std::move(incoming), info_.limits(), pipeline_, std::move(caller));
  }

  void Shed() override {
    const auto calls = Newer(calls_, [](UnaryReactor& call) { return call.IsReceiving(); });
    for (const auto& call : calls) call->Refuse(absl::ResourceExhaustedError(kOutOfMemory));
    if (calls.size() > 1) return;
    for (const auto& stream :
         Newer(streams_, [](StreamReactor& each) { return !each.IsEnding(); })) {
      stream->End({grpc::UNAVAILABLE, kOutOfMemory});
    }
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

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    const UnaryReactor::Operation operation = OperationAt(context->method());
    if (operation == nullptr) return CallbackGenericService::CreateReactor(context);
    const auto call = std::make_shared<UnaryReactor>(
        *context, operation, handler_, [this](UnaryReactor* done) { Forget(calls_, done); });
    const std::lock_guard lock(mutex_);
    calls_[call.get()] = {call, ++opened_};
    return call.get();
  }

  grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* Stream(
      grpc::CallbackServerContext* context) override {
    const auto stream = std::make_shared<StreamReactor>(
        *context, handler_, [this](StreamReactor* done) { Forget(streams_, done); });
    const std::lock_guard lock(mutex_);
    streams_[stream.get()] = {stream, ++opened_};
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
    out.set_cpu_calls(totals.spared_gpu);
    out.set_queue_nanoseconds(absl::ToInt64Nanoseconds(totals.queued));
    out.set_copy_nanoseconds(absl::ToInt64Nanoseconds(totals.copy));
    out.set_kernel_nanoseconds(absl::ToInt64Nanoseconds(totals.kernel));
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }

 private:
  template <typename Reactor>
  struct Opened {
    std::shared_ptr<Reactor> reactor;
    uint64_t order = 0;
  };
  template <typename Reactor>
  using Open = std::unordered_map<Reactor*, Opened<Reactor>>;

  [[nodiscard]] bool IsIdle() const { return calls_.empty() && streams_.empty(); }

  template <typename Reactor>
  void Forget(Open<Reactor>& open, Reactor* done) {
    const std::lock_guard lock(mutex_);
    open.erase(done);
    if (IsIdle()) idle_.notify_all();
  }

  // The newer three quarters of those that qualify, rounded up.
  template <typename Reactor, typename Predicate>
  std::vector<std::shared_ptr<Reactor>> Newer(const Open<Reactor>& open, Predicate qualifies) {
    const std::lock_guard lock(mutex_);
    std::vector<const Opened<Reactor>*> found;
    for (const auto& [reactor, opened] : open) {
      if (qualifies(*reactor)) found.push_back(&opened);
    }
    std::ranges::sort(found, {}, &Opened<Reactor>::order);
    std::vector<std::shared_ptr<Reactor>> newer;
    for (size_t i = found.size() / 4; i < found.size(); ++i) newer.push_back(found[i]->reactor);
    return newer;
  }

  const Heartbeat heartbeat_;
  const Pipeline pipeline_;
  const v1::GetInfoResponse info_;
  const rpc::Handler handler_ = [this](Incoming incoming, std::shared_ptr<Caller> caller) {
    Handle(std::move(incoming), std::move(caller));
  };

  std::mutex mutex_;
  std::condition_variable idle_;
  Open<UnaryReactor> calls_;
  Open<StreamReactor> streams_;
  uint64_t opened_ = 0;
  bool ending_ = false;
};

}  // namespace

std::unique_ptr<Service> NewService(const Pipeline& pipeline, v1::GetInfoResponse info) {
  return std::make_unique<SamplerService>(pipeline, std::move(info));
}

}  // namespace logitd::rpc
