#include "kernels/api/validate.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

namespace logitd {
namespace {

constexpr float kLogits[4][8] = {};
constexpr LogitdMatrix kMatrix = {kLogits, 4, 8, 8, LOGITD_F32};
int32_t ints[64];
int32_t statuses[4];
float reals[64];

LogitdSampleCall Sample() { return {.logits = kMatrix, .tokens = {ints}, .statuses = statuses}; }

LogitdFilterCall Filter() {
  return {.logits = kMatrix, .output = reals, .output_stride = 8, .statuses = statuses};
}

LogitdTopKCall TopK() {
  return {.scores = kMatrix, .k = {2}, .width = 2, .indices = ints, .statuses = statuses};
}

// Two chains of one draft.
LogitdVerifyCall Verify() {
  static constexpr int32_t kDrafts[] = {1, 2};
  return {
      .logits = kMatrix,
      .chains = 2,
      .draft_ids = {.given = true, .ids = {kDrafts}, .size = 2, .max_length = 1, .row_stride = 1},
      .tokens = {ints},
      .accepted = ints + 8,
      .statuses = statuses};
}

template <typename Int, int64_t kSize>
LogitdLists Shared(const Int (&ids)[kSize], const float* biases = nullptr) {
  return {.given = true,
          .ids = {ids, sizeof(Int) == 8},
          .size = kSize,
          .max_length = kSize,
          .biases = biases};
}

testing::AssertionResult Names(std::string_view text, std::string_view cause) {
  if (text.find(cause) != std::string_view::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << text << "\" does not say " << cause;
}

testing::AssertionResult Refused(const Call& call, std::string_view cause,
                                 Memory memory = Memory::kHost) {
  const absl::Status status = Validate(call, memory);
  if (!absl::IsInvalidArgument(status)) return testing::AssertionFailure() << status;
  return Names(std::string(status.message()), cause);
}

bool Accepted(const Call& call, Memory memory = Memory::kHost) {
  return Validate(call, memory).ok();
}

// The call that `make` returns, with one change.
#define WITH(make, ...) \
  [&] {                 \
    auto call = make(); \
    __VA_ARGS__;        \
    return Call(call);  \
  }()

TEST(Validate, AcceptsPlainCallsAndCallsWithoutRows) {
  for (const Call& call :
       {Call(Sample()), Call(Filter()), Call(TopK()), Call(Verify()), Call(LogitdSampleCall()),
        Call(LogitdFilterCall()), Call(LogitdTopKCall()), Call(LogitdVerifyCall())}) {
    EXPECT_EQ(Validate(call, Memory::kHost), absl::OkStatus());
    EXPECT_EQ(Validate(call, Memory::kDevice), absl::OkStatus());
  }
}

TEST(Validate, ChecksTheLogits) {
  EXPECT_TRUE(Refused(WITH(Sample, call.logits.rows = LOGITD_MAX_ROWS + 1), "logits.rows"));
  EXPECT_TRUE(Refused(WITH(Sample, call.logits.rows = -1), "logits.rows"));
  EXPECT_TRUE(Refused(WITH(Sample, call.logits.columns = INT64_MAX), "logits.columns"));
  EXPECT_TRUE(Refused(WITH(Sample, call.logits.columns = 0), "column"));
  EXPECT_TRUE(Refused(WITH(Sample, call.logits.row_stride = INT64_MAX / 2), "logits.row_stride"));
  EXPECT_TRUE(Refused(WITH(Sample, call.logits.row_stride = 7), "logits.row_stride"));
  EXPECT_TRUE(Accepted(WITH(Sample, call.logits.row_stride = 0)));
  EXPECT_TRUE(Refused(WITH(Sample, call.logits.dtype = 3), "logits.dtype"));
  EXPECT_TRUE(Refused(WITH(Sample, call.logits.data = nullptr), "logits is missing"));
  EXPECT_TRUE(Refused(WITH(Sample, call.logits.data = reinterpret_cast<const char*>(kLogits) + 2),
                      "logits is not aligned"));
  EXPECT_TRUE(Refused(WITH(Sample, call.shaping.vocab_size = 9), "vocab_size"));
}

TEST(Validate, ChecksOutputs) {
  EXPECT_TRUE(Refused(WITH(Sample, call.tokens = {}), "tokens is missing"));
  EXPECT_TRUE(Refused(WITH(Sample, call.statuses = nullptr), "statuses is missing"));
  EXPECT_TRUE(Refused(WITH(Sample, call.draws = 1025), "n (draws)"));
  EXPECT_TRUE(Refused(WITH(Sample, call.n.value = 2), "n must"));
  EXPECT_TRUE(Refused(WITH(Sample, call.details.token_logprobs = reals), "ranks is missing"));
  EXPECT_TRUE(Refused(WITH(Sample, call.details.kept_ids = ints), "kept_sizes is missing"));
  EXPECT_TRUE(Refused(WITH(Sample, call.details.top_width = 1025), "logprobs"));
  EXPECT_TRUE(Refused(WITH(Sample, call.details.logprobs.value = 1), "logprobs"));
}

TEST(Validate, ChecksRequestWideValuesAndLeavesRowsAlone) {
  static constexpr float kBad[] = {NAN, NAN, NAN, NAN};
  const std::pair<LogitdReal LogitdShaping::*, const char*> parameters[] = {
      {&LogitdShaping::temperature, "temperature"},
      {&LogitdShaping::top_p, "top_p"},
      {&LogitdShaping::min_p, "min_p"},
      {&LogitdShaping::repetition_penalty, "repetition_penalty"},
      {&LogitdShaping::frequency_penalty, "frequency_penalty"},
      {&LogitdShaping::presence_penalty, "presence_penalty"}};
  for (const auto& parameter : parameters) {
    const auto field = parameter.first;
    EXPECT_TRUE(Refused(WITH(Sample, (call.shaping.*field).value = NAN), parameter.second));
    const Call by_row = WITH(Sample, (call.shaping.*field).rows = kBad);
    EXPECT_TRUE(Accepted(by_row));
    EXPECT_TRUE(Names(ExplainInvalidRow(by_row, 2), parameter.second));
    const Call indirect = WITH(Sample, call.shaping.*field = {1, kBad, nullptr, true});
    EXPECT_TRUE(Refused(indirect, parameter.second));
    EXPECT_TRUE(Accepted(indirect, Memory::kDevice));
  }
  EXPECT_TRUE(Refused(WITH(Sample, call.shaping.top_k.value = -2), "top_k"));
  EXPECT_TRUE(Refused(WITH(Sample, call.shaping.order.value = 4), "order"));
  EXPECT_TRUE(Refused(WITH(Sample, call.seeding.seed.indirect = true), "seed", Memory::kDevice));
}

TEST(Validate, ChecksLists) {
  static constexpr int32_t kPast[] = {1, 8};
  static constexpr int64_t kWrapping[] = {(int64_t{1} << 32) + 1};
  static constexpr int32_t kTwice[] = {3, 3};
  static constexpr int32_t kDistinct[] = {3, 4};
  static constexpr float kBiases[] = {1, -INFINITY};
  static constexpr float kInfinite[] = {1, INFINITY};
  const Call past = WITH(Sample, call.shaping.banned_token_ids[0] = Shared(kPast));
  EXPECT_TRUE(Refused(past, "banned_token_ids holds an ID outside the vocabulary: 8"));
  EXPECT_TRUE(Accepted(past, Memory::kDevice));
  EXPECT_TRUE(Refused(WITH(Sample, call.shaping.prompt_ids = Shared(kWrapping)), "prompt_ids"));
  EXPECT_TRUE(Accepted(WITH(Sample, call.shaping.logit_bias[0] = Shared(kDistinct, kBiases))));
  EXPECT_TRUE(Refused(WITH(Sample, call.shaping.logit_bias[0] = Shared(kTwice, kBiases)),
                      "more than one value for token 3"));
  EXPECT_TRUE(Refused(WITH(Sample, call.shaping.logit_bias[1] = Shared(kDistinct, kInfinite)),
                      "+inf for token 4"));
  EXPECT_TRUE(Refused(WITH(Sample, call.shaping.logit_bias[0] = Shared(kDistinct)), "biases"));
  EXPECT_TRUE(Refused(WITH(Sample, call.shaping.output_ids = Shared(kDistinct),
                           call.shaping.output_ids.row_stride = 2),
                      "output_ids holds 2 IDs, but its rows span 8"));
}

TEST(Validate, ChecksMasks) {
  static constexpr int32_t kIndex[] = {0, -1, 2, 1};
  EXPECT_TRUE(Refused(WITH(Sample, call.shaping.bitmask = {ints, 2, 1, 1}), "2 masks for 4 rows"));
  EXPECT_TRUE(
      Refused(WITH(Sample, call.shaping.bitmask = {nullptr, 1, 1, 1}), "bitmask is missing"));
  const Call indexed = WITH(Sample, call.shaping.bitmask = {ints, 2, 1, 1, {kIndex}});
  EXPECT_TRUE(Accepted(indexed));
  EXPECT_TRUE(Names(ExplainInvalidRow(indexed, 2), "mask_index 2"));
}

TEST(Validate, MakesFilterChooseItsValues) {
  static constexpr float kOnes[] = {1, 1, 1, 1};
  EXPECT_TRUE(Refused(WITH(Filter, call.shaping.temperature.value = 0.5F), "values"));
  EXPECT_TRUE(Refused(WITH(Filter, call.shaping.presence_penalty.rows = kOnes), "values"));
  EXPECT_TRUE(Accepted(
      WITH(Filter, call.shaping.temperature.value = 0.5F, call.values = LOGITD_VALUES_ORIGINAL)));
  const Call neutral = WITH(Filter, call.shaping.temperature.rows = kOnes);
  EXPECT_TRUE(Accepted(neutral));
  EXPECT_TRUE(Refused(neutral, "values", Memory::kDevice));
}

TEST(Validate, LetsFilterOverlapOnlyInPlace) {
  EXPECT_TRUE(Accepted(WITH(Filter, call.logits.data = reals)));
  EXPECT_TRUE(Accepted(WITH(Filter, call.logits.data = reals + 32)));
  EXPECT_TRUE(Refused(WITH(Filter, call.logits.data = reals + 31), "overlaps"));
  EXPECT_TRUE(Refused(WITH(Filter, call.logits.data = reals, call.output = reals + 1), "overlaps"));
  EXPECT_TRUE(Refused(WITH(Filter, call.logits.data = reals, call.output_stride = 9), "overlaps"));
  EXPECT_TRUE(Refused(WITH(Filter, call.logits.data = reals, call.logits.dtype = LOGITD_F16,
                           call.values = LOGITD_VALUES_PROCESSED),
                      "overlaps"));
  EXPECT_TRUE(Refused(WITH(Filter, call.output_stride = 0), "output_stride"));
}

TEST(Validate, ChecksTopK) {
  static constexpr int32_t kLengths[] = {8, 9};
  static constexpr int32_t kRepeats[] = {3, 1};
  EXPECT_TRUE(Refused(WITH(TopK, call.k.value = 3), "k must"));
  EXPECT_TRUE(
      Refused(WITH(TopK, call.has_threshold = true, call.threshold.value = NAN), "threshold"));
  EXPECT_TRUE(Refused(WITH(TopK, call.repeats = {kRepeats}, call.sequences = 2), "needs lengths"));
  LogitdTopKCall call = TopK();
  call.lengths = {kLengths};
  call.repeats = {kRepeats};
  call.sequences = 2;
  EXPECT_TRUE(Accepted(call));
  EXPECT_TRUE(Names(ExplainInvalidRow(call, 3), "lengths"));
  call.sequences = 1;
  EXPECT_TRUE(Refused(call, "repeats add up to 3"));
}

TEST(Validate, ChecksVerify) {
  static constexpr float kProbabilities[2][8] = {{}, {0, 0, 0, 0, 0, -1}};
  EXPECT_TRUE(Refused(WITH(Verify, call.logits.rows = 3), "draft_ids needs 4"));
  EXPECT_TRUE(Refused(WITH(Verify, call.logits.rows = 5), "logits has 5 rows", Memory::kDevice));
  EXPECT_TRUE(Refused(WITH(Verify, call.draft_probs = kMatrix), "4 rows for 2 drafts"));
  EXPECT_TRUE(Refused(WITH(Verify, call.draft_probs = {kLogits, 2, 7, 8}), "7 columns"));
  const Call call = WITH(Verify, call.draft_probs = {kProbabilities, 2, 8, 8});
  EXPECT_TRUE(Accepted(call));
  EXPECT_TRUE(Names(ExplainInvalidRow(call, 1), "token 5 at position 0"));
}

}  // namespace
}  // namespace logitd
