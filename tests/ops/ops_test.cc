// Overload, stalled clients, hung launches and replicas that come and go.
#include <gmock/gmock.h>
#include <grpc/grpc.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/support/channel_arguments.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <fstream>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "logitd/client.h"
#include "process.h"
#include "proto/wire/status.h"
#include "tests/server/support/stub.h"
#include "tests/server/support/test_server.h"

namespace logitd::testing {
namespace {

using absl::StatusCode;
using ::testing::HasSubstr;

constexpr int64_t kMiB = 1 << 20;

// Channels with equal arguments would otherwise share one connection.
std::shared_ptr<grpc::Channel> NewConnection(const std::string& address,
                                             grpc::ChannelArguments arguments = {}) {
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetMaxReceiveMessageSize(-1);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

template <typename Request>
Request Greedy(int64_t bytes) {
  auto request = Parse<Request>("logits { dtype: DATA_TYPE_F32 } shaping { top_k { value: 1 } }");
  request.mutable_logits()->mutable_raw()->resize(bytes);
  return request;
}

absl::Status Sample(const std::string& address, int64_t bytes) {
  grpc::ClientContext context;
  v1::SampleResponse reply;
  return wire::FromGrpc(
      Stub(NewConnection(address)).Sample(&context, Greedy<v1::SampleRequest>(bytes), &reply));
}

template <typename Condition>
void AwaitTrue(Condition condition) {
  while (!condition()) absl::SleepFor(absl::Milliseconds(2));
}

// Calls that all send the same bytes, which exist once.
class Flood {
 public:
  Flood(const std::string& address, int connections, int calls, int64_t bytes,
        bool on_streams = false) {
    v1::StreamRequest request;
    *request.mutable_sample() = Greedy<v1::SampleRequest>(bytes);
    // On the wire, a stream of one message looks like a unary call.
    const grpc::Slice slice(on_streams ? request.SerializeAsString()
                                       : request.sample().SerializeAsString());
    const std::string method =
        absl::StrCat("/logitd.v1.SamplerService/", on_streams ? "Stream" : "Sample");
    std::vector<std::shared_ptr<grpc::Channel>> channels(connections);
    for (auto& channel : channels) channel = NewConnection(address);
    for (int i = 0; i < calls; ++i) {
      Call& call = calls_.emplace_back();
      call.request = grpc::ByteBuffer(&slice, 1);
      grpc::GenericStub(channels[i % connections])
          .UnaryCall(&call.context, method, {}, &call.request, &call.reply,
                     [this](const grpc::Status& status) {
                       const std::lock_guard lock(mutex_);
                       ++outcomes_[wire::FromGrpc(status).code()];
                       ++answered_;
                       changed_.notify_all();
                     });
    }
  }

  std::map<StatusCode, int> AwaitAnswers(int count) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return answered_ >= count; });
    return outcomes_;
  }

 private:
  struct Call {
    grpc::ClientContext context;
    grpc::ByteBuffer request;
    grpc::ByteBuffer reply;
  };

  std::list<Call> calls_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int answered_ = 0;
  std::map<StatusCode, int> outcomes_;
};

class GatedServer : public Process {
 public:
  explicit GatedServer(std::vector<std::string> flags = {})
      : Process("gated_server", std::move(flags)),
        id_(AwaitLine("process ")),
        address_(AwaitLine("listening on ")) {}

  [[nodiscard]] const std::string& address() const { return address_; }

  void Hold(bool held) {
    Signal(held ? SIGUSR1 : SIGUSR2);
    AwaitLine("gate moved");
  }

  [[nodiscard]] int64_t PeakBytes() const {
    std::ifstream status("/proc/" + id_ + "/status");
    for (std::string word; status >> word && word != "VmHWM:";) continue;
    int64_t kibibytes = 0;
    EXPECT_TRUE(status >> kibibytes);
    return kibibytes << 10;
  }

 private:
  std::string id_;
  std::string address_;
};

// Or the last Client's destructor would wait while gRPC shuts down. It comes before the tests that
// keep gRPC running themselves.
TEST(ExitTest, GrpcOutlivesTheLastClient) {
  const GatedServer server;
  EXPECT_EQ(Client(server.address()).GetInfo().status(), absl::OkStatus());
  EXPECT_TRUE(grpc_is_initialized());
}

constexpr int64_t kBudget = 512 * kMiB;  // That of gated_server.
constexpr int kCalls = 500;
constexpr int kMostAdmitted = kBudget / 2 / (admission::kRequestCopies * 16 * kMiB);

class OverloadTest : public ::testing::TestWithParam<int> {
 protected:
  OverloadTest() {
    grpc_init();  // Never undone: after large writes, shutting gRPC 1.51 down takes ten seconds.
    server_.Hold(true);
  }

  // Releases the lanes once all calls that cannot be waiting for them are answered.
  std::map<StatusCode, int> Overload(bool on_streams) {
    Flood flood(server_.address(), GetParam(), kCalls, 16 * kMiB, on_streams);
    flood.AwaitAnswers(kCalls - kMostAdmitted);
    server_.Hold(false);
    return flood.AwaitAnswers(kCalls);
  }

  void TearDown() override {
#ifdef __SANITIZE_ADDRESS__  // Which keeps freed memory, so that the server stays over its budget.
    AwaitTrue([this] { return Sample(server_.address(), 1024).ok(); });
#else
    EXPECT_EQ(Sample(server_.address(), 16 * kMiB), absl::OkStatus());
    const int64_t grown = server_.PeakBytes() - idle_bytes_;
    std::cout << "the server grew by " << grown / kMiB << " MiB\n";
    EXPECT_LE(grown, kBudget);
#endif
  }

 private:
  GatedServer server_;
  [[maybe_unused]] const int64_t idle_bytes_ = server_.PeakBytes();
};

TEST_P(OverloadTest, FiveHundredLargeCalls) {
  auto outcomes = Overload(/*on_streams=*/false);
  EXPECT_EQ(outcomes[StatusCode::kOk] + outcomes[StatusCode::kResourceExhausted], kCalls)
      << ::testing::PrintToString(outcomes);
}

// A stream is OK even if its reply is a refusal.
TEST_P(OverloadTest, FiveHundredStreamsWithALargeMessage) {
  auto outcomes = Overload(/*on_streams=*/true);
  EXPECT_EQ(outcomes[StatusCode::kOk] + outcomes[StatusCode::kUnavailable] +
                outcomes[StatusCode::kResourceExhausted],
            kCalls)
      << ::testing::PrintToString(outcomes);
}

INSTANTIATE_TEST_SUITE_P(Connections, OverloadTest, ::testing::Values(1, 20, 500));

// Asks for large replies on a stream, and reads none.
class StalledClient {
 public:
  explicit StalledClient(const std::string& address) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);  // Or gRPC would buffer the replies for it.
    stream_ = Stub(NewConnection(address, arguments)).Stream(&context_);
    v1::StreamRequest request;
    *request.mutable_filter() = Greedy<v1::FilterRequest>(kMiB);
    for (int i = 0; i < 15; ++i) stream_->Write(request);
  }
  ~StalledClient() { context_.TryCancel(); }

  grpc::StatusCode ReadToTheEnd() {
    for (v1::StreamResponse reply; stream_->Read(&reply);) continue;
    return stream_->Finish().error_code();
  }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::StreamRequest, v1::StreamResponse>> stream_;
};

TEST(StallTest, AStalledClientLeavesRoomForOthers) {
  TestServer server({.max_message_bytes = 2 * kMiB,
                     .max_memory_bytes = 96 * kMiB,
                     .stall_timeout = absl::Hours(1)});
  const StalledClient stalled(server.address());
  AwaitTrue([&] { return server.server().load().bytes > 30 * kMiB; });
  for (int i = 0; i < 10; ++i) EXPECT_EQ(Sample(server.address(), kMiB), absl::OkStatus());
}

TEST(StallTest, AStalledClientLosesWhatItHolds) {
  TestServer server({.stall_timeout = absl::Seconds(1)});
  StalledClient stalled(server.address());
  server.gate().AwaitArrivals(2);
  AwaitTrue([&] { return server.server().load().bytes == 0; });
  EXPECT_NE(stalled.ReadToTheEnd(), grpc::OK);
}

TEST(FaultTest, AWrongWarmUpAnswerStopsTheStart) {
  Gate gate;
  gate.Release([](const Call& call) {
    if (const auto* top_k = std::get_if<LogitdTopKCall>(&call)) top_k->indices[0] = 0;
    return absl::OkStatus();
  });
  EXPECT_THAT(app::Server::Start({.listen = "127.0.0.1:0", .admin_listen = ""}, FakeBackends(gate))
                  .status(),
              Fails(StatusCode::kInternal, "warm-up's TopK failed: got 0 3 2 for 1 3 2"));
}

TEST(FaultTest, AHungLaunchFailsItsCallsAndTheProcess) {
  GatedServer server({"--launch_timeout=500ms"});
  server.Hold(true);
  Flood calls(server.address(), 1, 20, 1024);
  EXPECT_EQ(calls.AwaitAnswers(20)[StatusCode::kUnavailable], 20);
  EXPECT_EQ(server.Wait(), 1);
  EXPECT_THAT(server.output(), HasSubstr("a launch has run for over 500ms"));
}

TEST(ReplicaTest, RestartsAndAKillLoseNoCallAndChangeNoToken) {
  std::optional<Process> replicas[3];
  std::vector<std::string> addresses(3, "127.0.0.1:0");
  const auto start = [&](int i) {
    replicas[i].emplace(
        "logitd",
        std::vector<std::string>{"--device=cpu", "--admin_listen=", "--listen=" + addresses[i]});
    addresses[i] = replicas[i]->AwaitLine("listening on ");
  };
  for (const int i : {0, 1, 2}) start(i);
  const Client client("ipv4:" + absl::StrJoin(addresses, ","));
  const std::vector<float> flat(128256);
  const auto draw = [&](int step) {
    const auto request = Parse<v1::SampleRequest>(
        absl::StrCat("seeding { seed { value: 1 } offset { value: ", step, " } }"));
    const auto reply = client.Sample({.data = flat.data(), .columns = 128256}, request);
    EXPECT_EQ(reply.status(), absl::OkStatus());
    return reply.ok() ? reply->token_ids(0) : -1;
  };
  std::vector<int> tokens(16);
  for (int step = 0; step < 16; ++step) tokens[step] = draw(step);

  std::atomic<int> calls = 0;
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&](const std::stop_token& stop) {
      while (!stop.stop_requested() && !HasFailure()) {
        const int step = calls++ % 16;
        EXPECT_EQ(draw(step), tokens[step]);
      }
    });
  }
  // Long enough for the client to find a replica that is back.
  const auto carry_on = [&] {
    absl::SleepFor(absl::Milliseconds(1500));
    AwaitTrue([&, goal = calls + 100] { return calls >= goal || HasFailure(); });
  };
  for (const int i : {0, 1, 2}) {
    replicas[i]->Signal(SIGTERM);
    EXPECT_EQ(replicas[i]->Wait(), 0);
    start(i);
    carry_on();
  }
  replicas[0].reset();
  carry_on();
}

}  // namespace
}  // namespace logitd::testing
