#include "logitd/client.h"

#include <gmock/gmock.h>

#include <cmath>
#include <future>
#include <optional>
#include <vector>

#include "client/cli/smoke.h"
#include "proto/wire/status.h"
#include "tests/server/support/stub.h"
#include "tests/server/support/test_server.h"

namespace logitd::testing {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;

class ClientTest : public ::testing::Test {
 protected:
  absl::StatusOr<v1::SampleResponse> Sample(const std::string& fields,
                                            const CallOptions& options = {}) {
    const float logits[] = {1, 5, 2, NAN, 7, 5, 2};
    return client_.Sample({.data = logits, .rows = 2, .columns = 3, .row_stride = 4},
                          Parse<v1::SampleRequest>(fields), options);
  }

  TestServer server_;
  Client client_{server_.address()};
};

TEST_F(ClientTest, SamplesStridedRows) {
  EXPECT_THAT(Sample("shaping { top_k { value: 1 } }").value().token_ids(), ElementsAre(1, 0));
}

TEST_F(ClientTest, AnEmptyBatchGivesAnEmptyReply) {
  EXPECT_THAT(client_.Sample({.rows = 0, .columns = 3}, {}).value().token_ids(), ElementsAre());
}

TEST_F(ClientTest, MessagesPastGrpcsFourMebibytesWorkByDefault) {
  std::vector<float> logits(size_t{9} * 128256);
  logits.back() = 100;
  const auto sampled = client_.Sample({.data = logits.data(), .rows = 9, .columns = 128256}, {});
  EXPECT_EQ(sampled.value().token_ids(8), 128255);
  const auto selected = client_.TopK({.data = logits.data(), .rows = 513, .columns = 2048},
                                     Parse<v1::TopKRequest>("k { value: 2048 }"));
  EXPECT_EQ(Elements<int32_t>(selected.value().indices()).at(513 * 2048 - 1), 2047);
  // One row cannot be cut, so both messages are that large.
  const auto filtered = client_.Filter({.data = logits.data(), .columns = 9 * 128256}, {});
  EXPECT_EQ(Elements<float>(filtered.value().logits()).back(), 100);
}

TEST_F(ClientTest, SendsThePiecesOfALargeBatchSideBySide) {
  const std::vector<float> logits(size_t{16} << 17);
  server_.gate().Hold();
  auto reply = std::async(std::launch::async, [&] {
    return client_.Sample({.data = logits.data(), .rows = 16, .columns = 1 << 17}, {});
  });
  server_.gate().AwaitArrivals(4);
  server_.gate().Release();
  EXPECT_EQ(reply.get().value().replay().streams(15), 15U);
}

TEST_F(ClientTest, OutlivesARestartOfItsServer) {
  const TempFolder folder;
  const std::string address = "unix:" + folder.Path("socket");
  const Client client(address);
  const float logits[] = {1, 5, 2};
  for (int start = 0; start < 2; ++start) {
    const TestServer server({.listen = address});
    EXPECT_EQ(client.Sample({.data = logits, .columns = 3}, {}).status(), absl::OkStatus());
  }
}

TEST_F(ClientTest, ARegionCannotBeNamedOverGrpc) {
  grpc::ClientContext context;
  v1::SampleResponse reply;
  const auto request =
      Parse<v1::SampleRequest>("logits { dtype: DATA_TYPE_F32 region { size: 4 } }");
  const Buffer buffer = client_.NewBuffer(4).value();
  EXPECT_THAT(wire::FromGrpc(Stub(client_.channel()).Sample(&context, request, &reply)),
              Fails(StatusCode::kInvalidArgument, "only on the connection that opened it"));
}

TEST_F(ClientTest, RefusesASeedWithoutAnOffset) {
  for (const char* seeding : {"seed { value: 0 }", "seed { rows: [1, 2] }",
                              "seed { value: 1 } offset { rows: [1, 0] present: [true, false] }"}) {
    EXPECT_THAT(Sample(std::string("seeding {") + seeding + "}").status(),
                Fails(StatusCode::kInvalidArgument, "needs an offset"));
  }
  EXPECT_TRUE(Sample("seeding { seed { value: 1 } offset { value: 0 } }").ok());
  EXPECT_TRUE(Sample("seeding { seed { rows: [1, 0] present: [true, false] }"
                     "          offset { rows: [1, 0] present: [true, false] } }")
                  .ok());
}

TEST_F(ClientTest, AFailedRowIsAnErrorThatCarriesTheReply) {
  const std::string fields = "shaping { temperature { rows: [0, -1] } }";
  const absl::Status status = Sample(fields).status();
  EXPECT_THAT(status, Fails(StatusCode::kFailedPrecondition, "row 1 is invalid (temperature"));
  EXPECT_THAT(ReplyIn<v1::SampleResponse>(status).value().token_ids(), ElementsAre(1, -1));
  EXPECT_FALSE(ReplyIn<v1::SampleResponse>(absl::InternalError("")).has_value());
  EXPECT_THAT(Sample(fields, {.allow_failed_rows = true}).value().token_ids(), ElementsAre(1, -1));
}

TEST_F(ClientTest, GivesUpAtTheDeadline) {
  server_.gate().Hold();
  EXPECT_EQ(Sample("", {.timeout = absl::Milliseconds(50)}).status().code(),
            StatusCode::kDeadlineExceeded);
}

TEST_F(ClientTest, RetriesALargeCallWithTheSameSeed) {
  std::vector<int64_t> seeds;
  server_.gate().Release([&](const Call& call) {
    seeds.push_back(std::get<LogitdSampleCall>(call).seeding.seed.value);
    return seeds.size() == 1 ? absl::UnavailableError("once") : absl::OkStatus();
  });
  const std::vector<float> logits(1 << 20);
  const auto reply = client_.Sample({.data = logits.data(), .columns = 1 << 20}, {});
  const auto seed = static_cast<int64_t>(reply.value().replay().seeds(0));
  EXPECT_THAT(seeds, ElementsAre(seed, seed));
}

TEST_F(ClientTest, SplitsPastTheRowLimit) {
  const std::vector<float> logits(size_t{70000} * 2);
  const auto reply = client_.Sample({.data = logits.data(), .rows = 70000, .columns = 2}, {});
  EXPECT_EQ(reply.value().token_ids_size(), 70000);
  EXPECT_EQ(reply->replay().seeds(69999), reply->replay().seeds(0));
  EXPECT_EQ(reply->replay().streams(69999), 69999U);
}

TEST_F(ClientTest, SaysWhenOneRowIsTooLarge) {
  const TestServer small({.max_message_bytes = 1 << 16});
  const std::vector<float> logits(1 << 16);
  EXPECT_THAT(Client(small.address())
                  .Sample({.data = logits.data(), .rows = 2, .columns = 1 << 15}, {})
                  .status(),
              Fails(StatusCode::kOutOfRange, "even one row"));
}

TEST_F(ClientTest, SmokeChecksNoticeAWrongToken) {
  const auto wrong_answers = [&] {
    return std::ranges::count_if(
        cli::RunSmokeChecks(client_, absl::Minutes(1)),
        [](const cli::SmokeResult& result) { return !result.status.ok(); });
  };
  EXPECT_EQ(wrong_answers(), 0);
  server_.gate().Release([](const Call& call) {
    if (const auto* sample = std::get_if<LogitdSampleCall>(&call)) {
      *static_cast<int32_t*>(sample->tokens.data) ^= 1;
    }
    return absl::OkStatus();
  });
  EXPECT_EQ(wrong_answers(), 5);
}

}  // namespace
}  // namespace logitd::testing
