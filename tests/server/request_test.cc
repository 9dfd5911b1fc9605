// What the server makes of each field of a request, good or bad.
#include <gmock/gmock.h>

#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "google/protobuf/unknown_field_set.h"
#include "proto/wire/status.h"
#include "tests/server/support/stub.h"
#include "tests/server/support/test_server.h"

namespace logitd::testing {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;

constexpr auto kOk = v1::ROW_STATUS_OK;
constexpr auto kInvalid = v1::ROW_STATUS_INVALID;
constexpr const char* kTwoRows = "logits { shape: [2, 3] floats { values: [1, 2, 3, 1, 2, 3] } } ";

class RequestTest : public ::testing::Test {
 protected:
  template <typename Request, typename Reply>
  absl::Status Send(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                    const Request& request, Reply& reply) {
    grpc::ClientContext context;
    return wire::FromGrpc((stub_.*method)(&context, request, &reply));
  }

  template <typename Request, typename Reply>
  Reply Ask(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
            const std::string& text) {
    Reply reply;
    EXPECT_EQ(Send(method, Parse<Request>(text), reply), absl::OkStatus()) << text;
    return reply;
  }

  template <typename Request, typename Reply>
  absl::Status Refusal(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                       const std::string& text) {
    Reply reply;
    return Send(method, Parse<Request>(text), reply);
  }

  v1::SampleResponse Greedy(const std::string& shaping) {
    return Ask(&Stub::Sample,
               absl::StrCat(kTwoRows, "shaping { top_k { value: 1 } ", shaping, "}"));
  }

  TestServer server_;
  Stub stub_{Connect(server_.address())};
};

TEST_F(RequestTest, EveryShapingFieldReachesTheKernels) {
  const std::string two = "{ ids { ints { values: 2 } } }";
  const std::string last_row = "{ ids { ints { values: 2 } } lengths: [0, 1] }";
  const std::string bias = "{ ids { ints { values: 0 } } biases { floats { values: 1.25 } } }";
  const std::string repetition = " repetition_penalty { value: 2 }";
  const std::pair<std::string, std::vector<int>> cases[] = {
      {"", {2, 2}},
      {"vocab_size: 2", {1, 1}},
      {"bitmask { words { ints { values: 3 } } }", {1, 1}},
      {"bitmask { words { shape: [2, 1] ints { values: [1, 2] } } }", {0, 1}},
      {"bitmask { words { ints { values: 1 } } index: [-1, 0] }", {2, 0}},
      {"allowed_token_ids { ids { ints { values: [0, 1] } } }"
       "row_allowed_token_ids { ids { ints { values: [0, 2] } } present: [false, true] }",
       {1, 0}},
      {"banned_token_ids " + two +
           "row_banned_token_ids { ids { ints { values: [0, 1] } } starts: [1, 0] lengths: [1, 1] "
           "}",
       {0, 1}},
      {"banned_token_ids { ids { shape: [2, 2] row_stride: 3 ints { values: [2, 1, 0, 2, 1] } } "
       "lengths: [2, 1] }",
       {0, 1}},
      {"logit_bias " + bias, {2, 2}},
      {"logit_bias " + bias + "row_logit_bias " + bias, {0, 0}},
      {"prompt_ids " + last_row + repetition, {2, 1}},
      {"prompt_mask { words { ints { values: 4 } } }" + repetition, {1, 1}},
      {"output_ids " + two + "presence_penalty { value: 5 rows: [0, 0] present: [true, false] }",
       {2, 1}},
      {"output_ids { ids { ints { values: 2 } } counts { ints { values: 3 } } }"
       "frequency_penalty { rows: [0.25, 0.5] }",
       {2, 1}},
  };
  for (const auto& [shaping, tokens] : cases) {
    EXPECT_THAT(Greedy(shaping).token_ids(), ::testing::ElementsAreArray(tokens)) << shaping;
  }
}

TEST_F(RequestTest, OmittedDiffersFromZeroAndEmptyFromAbsent) {
  const auto kept = [&](const std::string& shaping) {
    return Ask(&Stub::Sample,
               absl::StrCat(kTwoRows, "details { kept_cap { value: 0 } } shaping {", shaping, "}"))
        .details()
        .kept_sizes()
        .ints()
        .values();
  };
  EXPECT_THAT(kept("temperature {} top_p {}"), ElementsAre(3, 3));
  EXPECT_THAT(kept("temperature { value: 0 }"), ElementsAre(1, 1));
  EXPECT_THAT(kept("top_p { rows: [0, 0] present: [true, false] }"), ElementsAre(1, 3));
  EXPECT_THAT(kept("min_p { value: 0.3 }"), ElementsAre(2, 2));
  EXPECT_THAT(kept("top_k { value: 2 } top_p { value: 0.7 }"
                   "order { value: ORDER_JOINT rows: [ORDER_UNSPECIFIED, ORDER_DEFAULT] }"),
              ElementsAre(2, 1));
  EXPECT_THAT(Greedy("allowed_token_ids { present: [true, false] }").statuses(),
              ElementsAre(v1::ROW_STATUS_EMPTY, kOk));
}

TEST_F(RequestTest, DetailsAreAsWideAsTheWidestWish) {
  const v1::Details details = Ask(&Stub::Sample, absl::StrCat(kTwoRows, R"(
      shaping { top_k { value: 2 } }
      details { logprobs { rows: [2, -1] } logprob_mode { value: LOGPROB_MODE_PROCESSED }
                logprob_token_ids { ids { ints { values: 1 } } } entropy { rows: [false, true] }
                kept_cap { rows: [1, 1000000000000] } })"))
                                  .details();
  EXPECT_THAT(details.top_ids().ints().values(), ElementsAre(2, 1, -1, -1));
  EXPECT_THAT(details.named_logprobs().floats().values(),
              ::testing::Each(FloatNear(-1.3132617F, 1e-5F)));
  EXPECT_THAT(details.entropies().floats().values(), ElementsAre(0, FloatNear(0.5822031F, 1e-5F)));
  EXPECT_THAT(details.kept_ids().ints().values(), ElementsAre(-1, -1, -1, 1, 2, -1));
  EXPECT_THAT(details.kept_overflows(), ElementsAre(true, false));
}

TEST_F(RequestTest, ReplyReplaysEachRowAlone) {
  const std::string options = "n { value: 32 }";
  const v1::SampleResponse batch = Ask(&Stub::Sample, kTwoRows + options);
  EXPECT_NE(batch.replay().seeds(0), Ask(&Stub::Sample, kTwoRows).replay().seeds(0));
  for (int row = 0; row < 2; ++row) {
    const v1::Replay& at = batch.replay();
    const v1::SampleResponse alone =
        Ask(&Stub::Sample, absl::StrCat("logits { floats { values: [1, 2, 3] } }", options,
                                        "seeding { seed { value: ", at.seeds(row),
                                        "} offset { value: ", at.offsets(row),
                                        "} stream { value: ", at.streams(row), "} }"));
    EXPECT_THAT(alone.token_ids(), ::testing::ElementsAreArray(&batch.token_ids()[row * 32], 32));
  }
}

TEST_F(RequestTest, ARowsOwnFaultFailsItAloneAndIsNamed) {
  const std::pair<const char*, const char*> cases[] = {
      {"shaping { temperature { rows: [1, nan] } }", "temperature"},
      {"n { rows: [1, 1000000000] }", "n must"},
      {"details { logprobs { rows: [1, 1025] } }", "logprobs"},
      {"shaping { bitmask { words { ints { values: 1 } } index: [0, 1] } }", "mask"},
      {"shaping { prompt_ids { ids { ints { values: [0, 3] } } lengths: [1, 1] } }", "prompt_ids"},
      {"shaping { output_ids { ids { ints { values: 0 } } lengths: [1, -1] } }", "output_ids"},
      {"shaping { banned_token_ids { ids { ints { values: 0 } } starts: [0, 9223372036854775807] "
       "lengths: [1, 9223372036854775807] } }",
       "banned_token_ids"},
  };
  for (const auto& [fields, words] : cases) {
    const v1::SampleResponse reply = Ask(&Stub::Sample, absl::StrCat(kTwoRows, fields));
    EXPECT_THAT(reply.statuses(), ElementsAre(kOk, kInvalid)) << fields;
    EXPECT_THAT(reply.token_ids(), ElementsAre(::testing::Ge(0), -1)) << fields;
    ASSERT_EQ(reply.faults_size(), 1) << fields;
    EXPECT_EQ(reply.faults(0).row(), 1);
    EXPECT_THAT(reply.faults(0).message(), HasSubstr(words));
  }
}

TEST_F(RequestTest, MalformedRequestsNameTheField) {
  const auto with = [](const char* fields) { return absl::StrCat(kTwoRows, fields); };
  const std::pair<std::string, const char*> cases[] = {
      {"", "logits: data is missing"},
      {"logits { shape: [1, 10] dtype: DATA_TYPE_F16 raw: '" + std::string(30, 'x') + "' }",
       "holds 15"},
      {"logits { shape: [3, 1] row_stride: 9223372036854775807 floats { values: 1 } }", "logits"},
      {"logits { shape: [4294967296, 4294967296] floats {} }", "logits"},
      {"logits { shape: [65536, 1] row_stride: 0 floats { values: 1 } }", "row_stride"},
      {"logits { shape: [-1, -1] floats { values: 1 } }", "shape"},
      {"logits { shape: [1, 1, 1] floats { values: 1 } }", "dimensions"},
      {"logits { raw: 'abcd' }", "dtype"},
      {"logits { dtype: DATA_TYPE_F32 raw: 'abcde' }", "5 bytes"},
      {"logits { ints { values: 1 } }", "logits must be F32"},
      {"logits { floats {} }", "column"},
      {with("shaping { temperature { value: nan } }"), "temperature"},
      {with("shaping { top_p { rows: [1, 1, 1] } }"), "top_p.rows has 3"},
      {with("shaping { top_k { rows: [1, 1] present: true } }"), "top_k.present"},
      {with("shaping { vocab_size: 0 }"), "vocab_size"},
      {with("shaping { bitmask { words { shape: [0, 1] ints {} } } }"), "bitmask has 0 masks"},
      {with("shaping { logit_bias { ids { ints { values: 1 } } } }"), "logit_bias.biases"},
      {with("shaping { prompt_ids { ids { ints { values: 1 } } lengths: [1, 1] } }"), "add up"},
      {with("shaping { banned_token_ids { ids { ints { values: 3 } } } }"), "banned_token_ids"},
      {with("shaping { output_ids { ids { ints { values: 1 } } counts { ints {} } } }"), "counts"},
      {with("n { value: 0 }"), "n must"},
      {with("shaping { order { rows: [1, 9] } }"), "value 9 of logitd.v1.OrderParameter.rows"},
  };
  for (const auto& [request, words] : cases) {
    EXPECT_THAT(Refusal(&Stub::Sample, request), Fails(StatusCode::kInvalidArgument, words));
  }
  EXPECT_THAT(Refusal(&Stub::TopK, "scores { floats { values: 1 } }"),
              Fails(StatusCode::kInvalidArgument, "k is required"));
  EXPECT_THAT(Refusal(&Stub::Filter, with("shaping { temperature { value: 2 } }")),
              Fails(StatusCode::kInvalidArgument, "values"));
  EXPECT_THAT(Refusal(&Stub::Verify, with("draft_ids { ids { ints { values: [1, 1] } } }")),
              Fails(StatusCode::kInvalidArgument, "draft_ids"));
  EXPECT_EQ(server_.gate().arrivals(), 0);
}

TEST_F(RequestTest, RefusesAFieldThatItDoesNotKnow) {
  auto request = Parse<v1::SampleRequest>(kTwoRows);
  v1::Shaping::GetReflection()->MutableUnknownFields(request.mutable_shaping())->AddVarint(99, 1);
  v1::SampleResponse reply;
  EXPECT_THAT(Send(&Stub::Sample, request, reply),
              Fails(StatusCode::kInvalidArgument, "field 99 of logitd.v1.Shaping"));
}

TEST_F(RequestTest, ASmallRequestCannotDemandMuch) {
  const auto logits = [](int rows, int columns) {
    return absl::StrCat("{ dtype: DATA_TYPE_BF16 shape: [", rows, ",", columns, "] raw: '",
                        std::string(size_t{2} * rows * columns, 'x'), "' }");
  };
  EXPECT_THAT(Refusal(&Stub::TopK, "k { value: 65536 } scores " + logits(65536, 1)),
              Fails(StatusCode::kOutOfRange, "reply's size"));
  EXPECT_THAT(Refusal(&Stub::Sample, "n { value: 1024 } logits " + logits(65, 65536)),
              Fails(StatusCode::kOutOfRange, "max_drawn_logits"));
  EXPECT_THAT(
      Refusal(&Stub::Filter, "shaping { prompt_ids { ids { dtype: DATA_TYPE_I32 raw: '" +
                                 std::string(8192, 'x') + "' } } } logits " + logits(65536, 1)),
      Fails(StatusCode::kOutOfRange, "max_list_ids"));
  EXPECT_THAT(Refusal(&Stub::Sample, "logits { shape: [2147483647, 0] floats {} }"),
              Fails(StatusCode::kOutOfRange, "max_rows"));
  EXPECT_EQ(server_.gate().arrivals(), 0);
}

TEST_F(RequestTest, FilterKeepsTheDtypeUnlessProcessed) {
  const std::string bf16 = R"(logits { dtype: DATA_TYPE_BF16 raw: "\x80\x3f\x00\x40" }
                              shaping { top_k { value: 1 } })";
  EXPECT_EQ(Ask(&Stub::Filter, bf16).logits().raw(), std::string("\x80\xff\x00\x40", 4));
  const v1::Tensor processed =
      Ask(&Stub::Filter, bf16 + "values: FILTER_VALUES_PROCESSED").logits();
  EXPECT_EQ(processed.dtype(), v1::DATA_TYPE_F32);
  EXPECT_EQ(processed.raw().size(), 8U);
}

TEST_F(RequestTest, TopKTakesEveryOption) {
  const v1::TopKResponse reply = Ask(&Stub::TopK, R"(
      scores { shape: [3, 3] floats { values: [3, 1, 2, 3, 1, 2, 3, 1, 2] } }
      k { value: 3 } lengths: [3, 2] repeats: [2, 1] fill: -7 lowest_first: true with_values: true
      threshold { rows: [0, 2, 0] present: [false, true, false] })");
  EXPECT_THAT(reply.indices().ints().values(), ElementsAre(1, 2, 0, 1, -7, -7, 1, 0, -7));
  EXPECT_THAT(reply.values().floats().values(),
              ElementsAre(1, 2, 3, 1, INFINITY, INFINITY, 1, 3, INFINITY));
}

TEST_F(RequestTest, VerifyTakesRaggedChainsAndDraftProbabilities) {
  const v1::VerifyResponse reply = Ask(&Stub::Verify, R"(
      logits { shape: [4, 2] floats { values: [0, -inf, -inf, 0, 0, -inf, -inf, 0] } }
      draft_ids { ids { ints { values: [0, 0] } } lengths: [2, 0] }
      draft_probs { shape: [2, 2] floats { values: [0.5, 0.5, 0.5, 0.5] } }
      details { logprobs { value: 0 } })");
  EXPECT_THAT(reply.token_ids(), ElementsAre(0, 1, -1, 1, -1, -1));
  EXPECT_THAT(reply.accepted(), ElementsAre(1, 0));
  EXPECT_THAT(reply.details().ranks().ints().values(), ElementsAre(1, 1, 0, 1, 0, 0));
}

TEST_F(RequestTest, CorruptedRequestsAreAnsweredInBounds) {
  const std::string seed = Parse<v1::VerifyRequest>(R"(
      logits { shape: [3, 2] row_stride: 2 floats { values: [0, 1, 1, 0, 0, 1] } }
      draft_ids { ids { ints { values: 1 } } starts: [0, 0] lengths: [1, 0] }
      draft_probs { shape: [1, 2] floats { values: [0.5, 0.5] } }
      shaping { vocab_size: 2 top_k { rows: [2, 1] present: [true, false] }
                bitmask { words { shape: [1, 1] ints { values: 3 } } index: [0, -1, 0] }
                frequency_penalty { value: 1 }
                output_ids { ids { ints { values: [0, 1] } } lengths: [1, 1]
                             counts { ints { values: [1, 2] } } } }
      details { logprobs { value: 1 } kept_cap { rows: [1, 2] } })")
                               .SerializeAsString();
  std::mt19937 random(1);
  int served = 0;
  for (int i = 0; i < 3000; ++i) {
    std::string bytes = seed;
    bytes[random() % bytes.size()] = static_cast<char>(random() % (i % 2 == 0 ? 5 : 256));
    v1::VerifyRequest request;
    if (!request.ParseFromString(bytes)) continue;
    v1::VerifyResponse reply;
    const absl::Status status = Send(&Stub::Verify, request, reply);
    ASSERT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << status;
    for (const int token : reply.token_ids()) ASSERT_TRUE(token >= -1 && token < 2);
    served += status.ok() ? 1 : 0;
  }
  EXPECT_GT(served, 100);
}

}  // namespace
}  // namespace logitd::testing
