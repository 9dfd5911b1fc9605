// Sample's optional outputs.
#include <algorithm>
#include <cmath>

#include "tests/cases/packed.h"
#include "tests/conformance/suite.h"

namespace logitd::conformance {
namespace {

void ExpectProbabilities(const std::vector<float>& logprobs, const std::vector<float>& expected) {
  ASSERT_EQ(logprobs.size(), expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_NEAR(std::exp(logprobs[i]), expected[i], 1e-5 * expected[i]) << "at " << i;
  }
}

TEST_P(Conformance, LogprobModesDescribeTheirOwnDistributions) {
  Batch batch = SampleOf(Matrix::Repeat(LogsOf({0.1F, 0.4F, 0.2F, 0.3F}), 3),
                         {.temperature = 0.5F, .top_k = 2, .banned = {1}, .logprobs = 4});
  for (int64_t mode = 0; mode < 3; ++mode) batch.rows[mode].logprob_mode = mode;
  const Outputs out = Checked(batch);
  EXPECT_EQ(out.top_ids.all, (Ids{1, 3, 2, 0, 3, 2, 0, -1, 3, 2, -1, -1}));
  ExpectProbabilities(out.top_logprobs.Row(0), {0.4F, 0.3F, 0.2F, 0.1F});
  ExpectProbabilities(out.top_logprobs.Row(1), {9.0F / 14, 4.0F / 14, 1.0F / 14, 0});
  ExpectProbabilities(out.top_logprobs.Row(2), {9.0F / 13, 4.0F / 13, 0, 0});
}

TEST_P(Conformance, GreedyRowsReportTheWholeDistributionAtUnitTemperature) {
  Batch batch = SampleOf(
      Matrix::Repeat(LogsOf({0.2F, 0.4F, 0.4F}), 2),
      {.top_p = 0.1F, .logprobs = 3, .logprob_mode = LOGITD_LOGPROBS_PROCESSED, .kept_cap = 2});
  batch.rows[0].temperature = 0;
  batch.rows[1].temperature = 5;
  batch.rows[1].top_k = 1;
  const Outputs out = Checked(batch);
  ExpectProbabilities(out.top_logprobs.all, {0.4F, 0.4F, 0.2F, 0.4F, 0.4F, 0.2F});
  EXPECT_EQ(out.top_ids.all, (Ids{1, 2, 0, 1, 2, 0}));
  EXPECT_EQ(out.kept_ids.all, (Ids{1, -1, 1, -1}));
}

TEST_P(Conformance, RawLogprobsIgnoreMasksAndCountNanAsImpossible) {
  Batch batch = SampleOf(Matrix::Of({{kNan, 0, 0, std::log(2.0F), 50}}),
                         {.logprobs = 0, .named = {0, 3, 1, 3}, .entropy = 1});
  batch.vocab_size = 4;
  batch.masks = {cases::MaskOf(1, {2})};
  const Outputs out = Checked(batch);
  EXPECT_EQ(out.ranks.all, (Ids{2}));
  ExpectProbabilities(out.token_logprobs.all, {0.25F});
  ExpectProbabilities(out.named_logprobs.all, {0, 0.5F, 0.25F, 0.5F});
  EXPECT_NEAR(out.entropies.all[0], 1.5 * std::log(2.0), 1e-5);
}

TEST_P(Conformance, LogprobsStayAccurateFarDownTheTail) {
  const Outputs out = Checked(SampleOf(Matrix::Of({{0, -200, -1e30F}}), {.named = {1, 2}}));
  EXPECT_FLOAT_EQ(out.named_logprobs.all[0], -200);
  EXPECT_FLOAT_EQ(out.named_logprobs.all[1], -1e30F);
}

TEST_P(Conformance, TheLongestTopListBreaksTiesById) {
  for (const RowKind kind : {RowKind::kEqual, RowKind::kTies, RowKind::kAscending}) {
    const Matrix logits = cases::MakeMatrix(kind, 1, 20'001, LOGITD_BF16, 1);
    Checked(SampleOf(logits, {.top_k = 5, .logprobs = LOGITD_MAX_TOP_LOGPROBS, .entropy = 1}));
  }
}

TEST_P(Conformance, ATopListAmongTiesTakesTheFirstOnesWhereverTheyAre) {
  for (const int64_t first_tie : {0, 492, 493, 600}) {
    std::vector<float> row(20'001, 3);
    std::fill_n(row.begin(), first_tie, 1);
    const Outputs out = Checked(SampleOf(Matrix::Repeat(row, 1, LOGITD_BF16), {.logprobs = 20}));
    EXPECT_EQ(out.top_ids.all.front(), first_tie);
    EXPECT_EQ(out.top_ids.all.back(), first_tie + 19);
  }
}

// A back end may total a bf16 row from a count of each value, and lump the smallest and the
// largest.
TEST_P(Conformance, LogprobsAreExactWithScoresOfEveryMagnitude) {
  constexpr int64_t kColumns = 40'003;
  for (const float highest : {-600.0F, -500.0F, 0x1p-30F, 0.125F, 4.0F, 30.0F, 508.0F, 600.0F}) {
    std::vector<float> row(kColumns, -kInf);
    for (int i = 0; i < 64; ++i) {
      row[i] = std::min(highest, std::ldexp(i % 2 == 0 ? 1.0F : -1.0F, -20 - i / 4));
      row[kColumns / 2 + i] = highest - 0.25F * static_cast<float>(i * i);
      row[kColumns - 1 - i] = std::min(highest, -480 - 8 * static_cast<float>(i));
    }
    Batch batch =
        SampleOf(Matrix::Repeat(row, 4, LOGITD_BF16),
                 {.logprobs = 192, .logprob_mode = LOGITD_LOGPROBS_UNTRUNCATED, .entropy = 1});
    batch.rows[1].temperature = 300;
    batch.rows[2].top_p = batch.rows[3].top_p = 0.99F;
    batch.rows[3].temperature = 10;
    CheckedEverywhere(batch);
  }
}

TEST_P(Conformance, AKeptSetPastItsCapGivesOnlyItsSize) {
  Batch batch = SampleOf(Matrix::Repeat({5, 1, 5, 5}, 4), {.top_k = 2});
  for (int64_t row = 0; row < 3; ++row) batch.rows[row].kept_cap = 3 - row - row / 2;
  const Outputs out = Checked(batch);
  EXPECT_EQ(out.kept_sizes.all, (Ids{3, 3, 3, 0}));
  EXPECT_EQ(out.kept_ids.all, (Ids{0, 2, 3, -1, -1, -1, -1, -1, -1, -1, -1, -1}));
}

TEST_P(Conformance, FailedRowsAndRowsThatAskNothingArePadded) {
  Batch batch = SampleOf(Matrix::Of({{0, 1}, {kNan, 1}, {0, 1}}),
                         {.n = 2, .logprobs = 2, .named = {1}, .entropy = 1, .kept_cap = 2});
  batch.rows[2] = {};
  const Outputs out = Checked(batch);
  for (const int64_t row : {1, 2}) {
    EXPECT_EQ(out.ranks.Row(row), (Ids{0, 0}));
    EXPECT_EQ(out.top_ids.Row(row), (Ids{-1, -1}));
    EXPECT_EQ(out.named_logprobs.Row(row), std::vector{-kInf});
  }
}

TEST_P(Conformance, ARowThatAsksForMoreThanTheOutputHoldsIsInvalid) {
  Batch batch = SampleOf(Matrix::Repeat({0, 1, 2}, 4), {.logprobs = 1, .kept_cap = 1});
  batch.rows[1].n = batch.rows[2].logprobs = batch.rows[3].kept_cap = 2;
  cases::Arena arena;
  auto call = std::get<LogitdSampleCall>(cases::Pack(batch, arena));
  call.draws = call.details.top_width = call.details.kept_width = 1;
  Execute(call);
  EXPECT_EQ(cases::Unpack(call, arena).statuses, (Ids{kOk, kInvalid, kInvalid, kInvalid}));
}

}  // namespace
}  // namespace logitd::conformance
