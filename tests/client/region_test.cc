// Shared regions on the bare socket, and their limits and lifetime.
#include <gmock/gmock.h>
#include <grpcpp/channel.h>

#include <filesystem>
#include <numeric>
#include <thread>
#include <vector>

#include "logitd/client.h"
#include "logitd/v1/sampler.grpc.pb.h"
#include "proto/local/socket.h"
#include "tests/server/support/test_server.h"

namespace logitd::testing {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;

constexpr const char* kGreedy = "shaping { top_k { value: 1 } }";

class RegionTest : public ::testing::Test {
 protected:
  static constexpr size_t kQuota = 1 << 20;

  // A connection with a region of 4,096 bytes.
  local::Socket Open() {
    local::Socket socket = local::Socket::Connect(path_).value();
    EXPECT_TRUE(socket.Send(local::Frame(Parse<v1::OpenRegionRequest>("bytes: 4096"))).ok());
    EXPECT_TRUE(socket.Receive(1024, {}, &descriptor_).ok());
    return socket;
  }

  static std::string Request(const std::string& span) {
    return local::Frame(Parse<v1::StreamRequest>(
        "id: 5 sample { logits { dtype: DATA_TYPE_F32 region {" + span + "} } }"));
  }

  static absl::Status Ask(local::Socket& socket, const std::string& frame) {
    EXPECT_TRUE(socket.Send(frame).ok());
    v1::StreamResponse reply;
    EXPECT_TRUE(reply.ParseFromString(std::string(socket.Receive(4096).value())));
    return {static_cast<StatusCode>(reply.error().code()), reply.error().message()};
  }

  void AwaitWholeQuota() {
    while (!client_.NewBuffer(kQuota).ok()) std::this_thread::yield();
  }

  TestServer server_{{.max_region_bytes = kQuota}};
  Client client_{server_.address()};
  std::string path_ = client_.GetInfo().value().region_socket();
  local::Descriptor descriptor_;
};

TEST_F(RegionTest, SpansOutsideTheRegionAreRefusedAndTheConnectionLivesOn) {
  local::Socket socket = Open();
  for (const char* span : {"offset: 18446744073709551608 size: 16", "offset: 4088 size: 16",
                           "offset: 8 size: 18446744073709551608"}) {
    EXPECT_THAT(Ask(socket, Request(span)), Fails(StatusCode::kInvalidArgument, "region's 4096"));
  }
  EXPECT_THAT(Ask(socket, Request("offset: 2 size: 16")),
              Fails(StatusCode::kInvalidArgument, "not aligned"));
  EXPECT_THAT(Ask(socket, std::string("\1\0\0\0\xff", 5)),
              Fails(StatusCode::kInvalidArgument, "does not parse"));
  EXPECT_EQ(Ask(socket, Request("offset: 4080 size: 16")), absl::OkStatus());
  EXPECT_THAT(Ask(socket, "\xff\xff\xff\xff"), Fails(StatusCode::kResourceExhausted, "limit"));
}

TEST_F(RegionTest, OnlyBulkDataWithinTheRegionIsTaken) {
  local::Socket socket = Open();
  const auto ask = [&](const std::string& shaping) {
    return Ask(socket,
               local::Frame(Parse<v1::StreamRequest>(
                   "id: 5 sample { logits { floats { values: 1 } } shaping {" + shaping + "} }")));
  };
  const auto mask = [](const std::string& span) {
    return "bitmask { words { dtype: DATA_TYPE_I32 region {" + span + "} } }";
  };
  EXPECT_EQ(ask(mask("offset: 4092 size: 4")), absl::OkStatus());
  for (const char* span : {"offset: 18446744073709551608 size: 16", "offset: 4096 size: 4"}) {
    EXPECT_THAT(ask(mask(span)), Fails(StatusCode::kInvalidArgument, "region's 4096"));
  }
  EXPECT_THAT(ask(mask("offset: 2 size: 4")), Fails(StatusCode::kInvalidArgument, "not aligned"));
  EXPECT_THAT(ask("output_ids { ids { dtype: DATA_TYPE_I32 region { size: 4 } } }"),
              Fails(StatusCode::kInvalidArgument, "can lie in a region"));

  grpc::ClientContext context;
  v1::SampleResponse reply;
  const auto request =
      Parse<v1::SampleRequest>("logits { floats { values: 1 } } shaping {" + mask("size: 4") + "}");
  EXPECT_THAT(
      v1::SamplerService::Stub(client_.channel()).Sample(&context, request, &reply).error_message(),
      ::testing::HasSubstr("only on the connection that opened it"));
}

TEST(RegionLimitsTest, ASplitBatchKeepsItsMasksInTheBuffer) {
  constexpr int kRows = 31;
  constexpr int kColumns = 3200;
  const TestServer server({.max_message_bytes = 1 << 16});
  const Client client(server.address());
  const Buffer buffer = client.NewBuffer(kRows * (kColumns + 2) * 4).value();
  int32_t* const words = static_cast<int32_t*>(buffer.data()) + kRows * kColumns;
  std::vector<int32_t> allowed(kRows);
  std::iota(allowed.begin(), allowed.end(), 0);
  for (const int row : allowed) words[2 * row] = 1 << row;
  v1::SampleRequest request;
  *request.mutable_shaping()->mutable_bitmask()->mutable_words() =
      InBuffer({words, v1::DATA_TYPE_I32, kRows, 1, 2});
  const Logits logits = {.data = buffer.data(), .rows = kRows, .columns = kColumns};
  EXPECT_THAT(client.Sample(logits, request).value().token_ids(),
              ::testing::ElementsAreArray(allowed));
  *request.mutable_shaping()->mutable_bitmask()->mutable_words() =
      InBuffer({buffer.data(), v1::DATA_TYPE_I32, 1, 1 << 15});
  EXPECT_THAT(client.Sample(logits, request).status(),
              Fails(StatusCode::kOutOfRange, "in the region"));
}

TEST_F(RegionTest, CannotBeResizedOrReachedByOtherUsers) {
  const local::Socket socket = Open();
  for (const off_t size : {0, 8192}) EXPECT_NE(ftruncate(descriptor_.get(), size), 0);
  EXPECT_EQ(std::filesystem::status(std::filesystem::path(path_).parent_path()).permissions(),
            std::filesystem::perms::owner_all);
}

TEST_F(RegionTest, CountsAgainstTheQuotaUntilItIsDropped) {
  for (const size_t bytes : {kQuota + 1, ~size_t{0}}) {
    EXPECT_THAT(client_.NewBuffer(bytes).status(),
                Fails(StatusCode::kResourceExhausted, "max_region_bytes"));
  }
  EXPECT_THAT(client_.NewBuffer(0).status(), Fails(StatusCode::kInvalidArgument, "positive"));
  {
    const Buffer all = client_.NewBuffer(kQuota).value();
    EXPECT_EQ(client_.NewBuffer(1).status().code(), StatusCode::kResourceExhausted);
  }
  AwaitWholeQuota();
}

TEST_F(RegionTest, OutlivesItsCallerUntilTheWorkEnds) {
  server_.gate().Hold();
  EXPECT_TRUE(Open().Send(Request("size: 4096")).ok());
  descriptor_ = {};
  server_.gate().AwaitArrivals(1);
  EXPECT_EQ(client_.NewBuffer(kQuota).status().code(), StatusCode::kResourceExhausted);
  server_.gate().Release();
  AwaitWholeQuota();
}

TEST_F(RegionTest, ALateReplyIsNotTakenForTheNextCalls) {
  const Buffer buffer = client_.NewBuffer(16).value();
  static_cast<float*>(buffer.data())[3] = 1;
  const auto sample = [&](int columns, absl::Duration timeout) {
    return client_.Sample({.data = buffer.data(), .columns = columns},
                          Parse<v1::SampleRequest>(kGreedy), {.timeout = timeout});
  };
  server_.gate().Hold();
  EXPECT_EQ(sample(2, absl::Milliseconds(20)).status().code(), StatusCode::kDeadlineExceeded);
  server_.gate().Release();
  EXPECT_THAT(sample(4, absl::Minutes(1)).value().token_ids(), ElementsAre(3));
}

TEST_F(RegionTest, EndsWithItsServer) {
  const Buffer buffer = client_.NewBuffer(16).value();
  server_.server().RequestStop();
  EXPECT_EQ(server_.server().Wait(), absl::OkStatus());
  EXPECT_EQ(client_.Sample({.data = buffer.data(), .columns = 4}, {}).status().code(),
            StatusCode::kUnavailable);
  EXPECT_FALSE(std::filesystem::exists(path_));
}

TEST(RegionSocketTest, IsNeverStolenAndCanBeTurnedOff) {
  const TempFolder folder;
  TestServer first({.region_socket = folder.Path("regions")});
  EXPECT_THAT(
      app::Server::Start(
          {.listen = "127.0.0.1:0", .admin_listen = "", .region_socket = folder.Path("regions")},
          FakeBackends(first.gate()))
          .status(),
      Fails(StatusCode::kFailedPrecondition, "--region_socket"));
  EXPECT_TRUE(Client(first.address()).NewBuffer(1).ok());
  EXPECT_THAT(Client(first.address()).NewBuffer(1, BufferKind::kGpu).status(),
              Fails(StatusCode::kFailedPrecondition, "no GPU"));
  const TestServer off({.region_socket = ""});
  EXPECT_THAT(Client(off.address()).NewBuffer(1).status(),
              Fails(StatusCode::kFailedPrecondition, "offers no shared memory"));
}

}  // namespace
}  // namespace logitd::testing
