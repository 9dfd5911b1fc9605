// Load, cancellation, streams, faults and shutdown.
#include <gmock/gmock.h>
#include <grpcpp/impl/codegen/client_unary_call.h>
#include <grpcpp/support/sync_stream.h>

#include <chrono>
#include <future>
#include <list>
#include <map>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/wire/status.h"
#include "server/rpc/reactors.h"
#include "tests/server/support/stub.h"
#include "tests/server/support/test_server.h"

namespace logitd::testing {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using Clock = std::chrono::system_clock;
using Rpc = grpc::internal::RpcMethod;

constexpr const char* kGreedy =
    "logits { floats { values: [1, 5, 2] } } shaping { top_k { value: 1 } }";

// A Sample call under way.
class Pending {
 public:
  explicit Pending(Stub& stub, v1::SampleRequest request = Parse<v1::SampleRequest>(kGreedy),
                   Clock::time_point deadline = Clock::time_point::max())
      : request_(std::move(request)) {
    context_.set_deadline(deadline);
    const auto done = std::make_shared<std::promise<absl::Status>>();
    status_ = done->get_future();
    stub.async()->Sample(&context_, &request_, &reply_, [done](const grpc::Status& status) {
      done->set_value(wire::FromGrpc(status));
    });
  }
  ~Pending() { status_.wait(); }

  [[nodiscard]] const absl::Status& Wait() const { return status_.get(); }
  [[nodiscard]] bool IsDone() const {
    return status_.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready;
  }
  [[nodiscard]] bool IsServed() const { return Wait().ok() && reply_.token_ids(0) == 1; }

 private:
  grpc::ClientContext context_;
  v1::SampleRequest request_;
  v1::SampleResponse reply_;
  std::shared_future<absl::Status> status_;
};

grpc::ByteBuffer Bytes(const std::string& text) {
  const grpc::Slice slice(text);
  return {&slice, 1};
}

absl::StatusOr<std::string> CallWithBytes(const std::string& address, const char* method,
                                          const std::string& request) {
  grpc::ClientContext context;
  grpc::ByteBuffer reply;
  const grpc::Status status = grpc::internal::BlockingUnaryCall(
      Connect(address).get(), Rpc(method, Rpc::NORMAL_RPC), &context, Bytes(request), &reply);
  grpc::Slice slice;
  if (!status.ok() || !reply.DumpToSingleSlice(&slice).ok()) return wire::FromGrpc(status);
  return std::string(slice.begin(), slice.end());
}

bool IsServing(const std::string& address) {
  // The reply's only field: 1 is SERVING, and 2 is NOT_SERVING.
  return CallWithBytes(address, "/grpc.health.v1.Health/Check", "").value() == "\x08\x01";
}

// With one lane and a queue of one, both taken.
class BusyServerTest : public ::testing::Test {
 protected:
  BusyServerTest() {
    server_.gate().Hold();
    calls_.emplace_back(stub_);
    server_.gate().AwaitArrivals(1);
    // Of two more calls, one is refused, which shows that the other is in the queue.
    calls_.emplace_back(stub_);
    calls_.emplace_back(stub_);
    while (calls_.size() > 2) calls_.remove_if([](const Pending& call) { return call.IsDone(); });
  }
  ~BusyServerTest() override { server_.gate().Release(); }

  const Pending& running() { return calls_.front(); }
  const Pending& queued() { return calls_.back(); }

  TestServer server_{{.lanes = 1, .max_queue = 1}};
  Stub stub_{Connect(server_.address())};
  std::list<Pending> calls_;
};

TEST_F(BusyServerTest, OverloadIsRefusedAndServiceResumes) {
  v1::SampleRequest large;
  large.mutable_logits()->set_dtype(v1::DATA_TYPE_F32);
  large.mutable_logits()->mutable_raw()->resize(16 << 20);
  for (int i = 0; i < 20; ++i) {
    EXPECT_THAT(Pending(stub_, large).Wait(), Fails(StatusCode::kResourceExhausted, "overloaded"));
  }
  EXPECT_THAT(Pending(stub_, {}).Wait(), Fails(StatusCode::kInvalidArgument, "logits"));
  EXPECT_TRUE(IsServing(server_.address()));
  server_.gate().Release();
  EXPECT_TRUE(running().IsServed());
  EXPECT_TRUE(queued().IsServed());
  EXPECT_EQ(Pending(stub_, large).Wait(), absl::OkStatus());
}

TEST_F(BusyServerTest, StopTurnsHealthOffAndFinishesAcceptedCalls) {
  server_.server().RequestStop();
  auto stopped = std::async([&] { return server_.server().Wait(); });
  EXPECT_FALSE(IsServing(server_.address()));
  while (!absl::IsUnavailable(Pending(stub_).Wait())) std::this_thread::yield();
  server_.gate().Release();
  EXPECT_TRUE(running().IsServed());
  EXPECT_TRUE(queued().IsServed());
  EXPECT_EQ(stopped.get(), absl::OkStatus());
}

TEST_F(BusyServerTest, LostDeviceFailsPendingCallsAndHealth) {
  server_.gate().Release(LoseDevice);
  EXPECT_THAT(running().Wait(), Fails(StatusCode::kInternal, "dead context"));
  EXPECT_THAT(queued().Wait(), Fails(StatusCode::kUnavailable, "dead context"));
  EXPECT_FALSE(IsServing(server_.address()));
  EXPECT_THAT(server_.server().Wait(), Fails(StatusCode::kInternal, "dead context"));
}

TEST(ServingTest, LostDeviceGivesAFailingExitCode) {
  const TempFolder folder;
  const std::string address = "unix:" + folder.Path("socket");
  Gate gate;
  auto exit_code = std::async([&] {
    app::BlockStopSignals();
    return app::Serve({.listen = address, .admin_listen = ""}, FakeBackends(gate));
  });
  Stub stub(Connect(address));
  grpc::ClientContext context;
  context.set_wait_for_ready(true);
  v1::SampleResponse reply;
  ASSERT_TRUE(stub.Sample(&context, Parse<v1::SampleRequest>(kGreedy), &reply).ok());
  gate.Release(LoseDevice);
  EXPECT_THAT(Pending(stub).Wait(), Fails(StatusCode::kInternal, "dead context"));
  EXPECT_EQ(exit_code.get(), 1);
}

TEST(ServingTest, AWatcherOfHealthDoesNotHoldUpTheStop) {
  TestServer server({.drain_timeout = absl::Hours(1)});
  grpc::ClientContext context;
  const auto channel = Connect(server.address());
  const std::unique_ptr<grpc::ClientReader<grpc::ByteBuffer>> watch(
      grpc::internal::ClientReaderFactory<grpc::ByteBuffer>::Create(
          channel.get(), Rpc("/grpc.health.v1.Health/Watch", Rpc::SERVER_STREAMING), &context,
          Bytes("")));
  grpc::ByteBuffer update;
  ASSERT_TRUE(watch->Read(&update));
  server.server().RequestStop();
  EXPECT_TRUE(watch->Read(&update));
  EXPECT_EQ(server.server().Wait(), absl::OkStatus());
}

TEST(ServingTest, ReflectionDescribesTheSamplerAndHealth) {
  TestServer server;
  const auto channel = Connect(server.address());
  for (const std::string service : {"logitd.v1.SamplerService", "grpc.health.v1.Health"}) {
    grpc::ClientContext context;
    const std::unique_ptr<grpc::ClientReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>> stream(
        grpc::internal::ClientReaderWriterFactory<grpc::ByteBuffer, grpc::ByteBuffer>::Create(
            channel.get(),
            Rpc("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
                Rpc::BIDI_STREAMING),
            &context));
    // Field 4 asks for the file that holds a symbol.
    stream->Write(Bytes(std::string{4 << 3 | 2, static_cast<char>(service.size())} + service));
    grpc::ByteBuffer reply;
    grpc::Slice bytes;
    ASSERT_TRUE(stream->Read(&reply) && reply.DumpToSingleSlice(&bytes).ok());
    EXPECT_THAT(std::string(bytes.begin(), bytes.end()), ::testing::HasSubstr(".proto")) << service;
    context.TryCancel();
  }
}

TEST(ServingTest, AnAddressIsNeverSharedOrStolen) {
  const TempFolder folder;
  for (const std::string& listen : {std::string("127.0.0.1:0"), "unix:" + folder.Path("socket")}) {
    TestServer first({.listen = listen});
    EXPECT_THAT(app::Server::Start({.listen = first.address(), .admin_listen = ""},
                                   FakeBackends(first.gate()))
                    .status(),
                Fails(StatusCode::kFailedPrecondition, first.address()));
    EXPECT_TRUE(IsServing(first.address()));
  }
}

TEST(ServingTest, UnparsableAndCompressedRequestsAreRefused) {
  TestServer server;
  EXPECT_THAT(CallWithBytes(server.address(), "/logitd.v1.SamplerService/Sample", "\xff").status(),
              Fails(StatusCode::kInvalidArgument, "does not parse"));
  v1::SampleRequest request;
  request.mutable_logits()->set_dtype(v1::DATA_TYPE_F32);
  request.mutable_logits()->mutable_raw()->resize(1 << 20);
  grpc::ClientContext context;
  context.set_compression_algorithm(GRPC_COMPRESS_GZIP);
  v1::SampleResponse reply;
  EXPECT_EQ(Stub(Connect(server.address())).Sample(&context, request, &reply).error_code(),
            grpc::UNIMPLEMENTED);
}

TEST(ServingTest, DeadlinesRaceWithCompletion) {
  TestServer server;
  Stub stub(Connect(server.address()));
  ASSERT_TRUE(Pending(stub).IsServed());
  const auto request = Parse<v1::SampleRequest>(kGreedy);
  std::mt19937 random(1);
  std::map<StatusCode, int> outcomes;
  // The longest deadline follows the latency, so that both outcomes stay common on any machine.
  double longest_us = 4000;
  for (int round = 0; round < 500; ++round) {
    std::list<Pending> calls;
    for (int i = 0; i < 16; ++i) {
      const std::chrono::microseconds timeout(random() % static_cast<int>(longest_us + 1));
      calls.emplace_back(stub, request, Clock::now() + timeout);
    }
    for (const Pending& call : calls) {
      ASSERT_TRUE(call.IsServed() || absl::IsDeadlineExceeded(call.Wait())) << call.Wait();
      ++outcomes[call.Wait().code()];
      longest_us *= call.Wait().ok() ? 0.99 : 1.01;
    }
  }
  EXPECT_GT(outcomes[StatusCode::kOk], 100);
  EXPECT_GT(outcomes[StatusCode::kDeadlineExceeded], 100);
  EXPECT_TRUE(Pending(stub).IsServed());
}

class StreamTest : public ::testing::Test {
 protected:
  using Stream = grpc::ClientReaderWriter<grpc::ByteBuffer, v1::StreamResponse>;

  std::unique_ptr<Stream> Open(grpc::ClientContext& context) {
    return std::unique_ptr<Stream>(
        grpc::internal::ClientReaderWriterFactory<grpc::ByteBuffer, v1::StreamResponse>::Create(
            channel_.get(), Rpc("/logitd.v1.SamplerService/Stream", Rpc::BIDI_STREAMING),
            &context));
  }

  static bool Write(Stream& stream, int id, const std::string& operation) {
    return stream.Write(Bytes(
        Parse<v1::StreamRequest>(absl::StrCat("id: ", id, " ", operation)).SerializeAsString()));
  }

  std::map<uint64_t, v1::StreamResponse> ReadToTheEnd() {
    std::map<uint64_t, v1::StreamResponse> replies;
    for (v1::StreamResponse reply; stream_->Read(&reply);) replies[reply.id()] = reply;
    return replies;
  }

  const std::string sample_ = absl::StrCat("sample {", kGreedy, "}");
  TestServer server_{{.lanes = 32}};
  std::shared_ptr<grpc::Channel> channel_ = Connect(server_.address());
  grpc::ClientContext context_;
  std::unique_ptr<Stream> stream_ = Open(context_);
};

TEST_F(StreamTest, CarriesEveryOperationAndOutlivesBadMessages) {
  stream_->Write(Bytes("\xff"));
  Write(*stream_, 1, "");
  Write(*stream_, 2, "sample {}");
  Write(*stream_, 3, sample_);
  Write(*stream_, 4, absl::StrCat("filter {", kGreedy, "}"));
  Write(*stream_, 5, "top_k { scores { floats { values: [1, 2] } } k { value: 1 } }");
  Write(*stream_, 6, absl::StrCat("verify { draft_ids {} ", kGreedy, "}"));
  stream_->WritesDone();
  auto replies = ReadToTheEnd();
  EXPECT_TRUE(stream_->Finish().ok());
  for (const int id : {0, 1, 2}) EXPECT_EQ(replies[id].error().code(), grpc::INVALID_ARGUMENT);
  EXPECT_THAT(replies[3].sample().token_ids(), ElementsAre(1));
  EXPECT_THAT(replies[4].filter().logits().floats().values(), ElementsAre(-INFINITY, 5, -INFINITY));
  EXPECT_THAT(replies[5].top_k().indices().ints().values(), ElementsAre(1));
  EXPECT_THAT(replies[6].verify().token_ids(), ElementsAre(1));
}

TEST_F(StreamTest, RunsSeveralCallsAtOnceButNotAll) {
  server_.gate().Hold();
  for (int id = 1; id <= 100; ++id) Write(*stream_, id, sample_);
  stream_->WritesDone();
  server_.gate().AwaitArrivals(rpc::StreamReactor::kMaxInFlight);
  EXPECT_TRUE(IsServing(server_.address()));  // A round trip, in which more could arrive.
  EXPECT_EQ(server_.gate().arrivals(), rpc::StreamReactor::kMaxInFlight);
  server_.gate().Release();
  EXPECT_EQ(ReadToTheEnd().size(), 100U);
  EXPECT_TRUE(stream_->Finish().ok());
}

TEST_F(StreamTest, StopAnswersAcceptedCallsAndThenEndsIt) {
  server_.gate().Hold();
  Write(*stream_, 1, sample_);
  server_.gate().AwaitArrivals(1);
  server_.server().RequestStop();
  auto stopped = std::async([&] { return server_.server().Wait(); });
  server_.gate().Release();
  EXPECT_THAT(ReadToTheEnd()[1].sample().token_ids(), ElementsAre(1));
  EXPECT_EQ(stream_->Finish().error_code(), grpc::UNAVAILABLE);
  EXPECT_EQ(stopped.get(), absl::OkStatus());
}

TEST_F(StreamTest, CancelledStreamsLeaveTheOthersWorking) {
  for (int round = 0; round < 200; ++round) {
    grpc::ClientContext context;
    const auto stream = Open(context);
    for (int id = 0; id < round % 24; ++id) Write(*stream, id, sample_);
    context.TryCancel();
    EXPECT_EQ(stream->Finish().error_code(), grpc::CANCELLED);
  }
  Write(*stream_, 1, sample_);
  stream_->WritesDone();
  EXPECT_THAT(ReadToTheEnd()[1].sample().token_ids(), ElementsAre(1));
}

}  // namespace
}  // namespace logitd::testing
