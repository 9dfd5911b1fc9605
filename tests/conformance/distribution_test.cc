// The tokens drawn, against the distribution that they should follow. Unlike the oracle's check of
// a single draw, these take nothing from the noise function.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/cases/g_test.h"
#include "tests/conformance/suite.h"
#include "tests/reference/distribution.h"

namespace logitd::conformance {
namespace {

using cases::GTest;
using cases::kGTestLimit;

// Throws on a token outside the vocabulary.
std::vector<int64_t> Histogram(const Ids& tokens, size_t vocabulary) {
  std::vector<int64_t> counts(vocabulary);
  for (const int64_t token : tokens) ++counts.at(token);
  return counts;
}

// Of the batch's first row.
std::vector<double> Probabilities(const Batch& batch) {
  const reference::Distribution d = reference::Distribute(batch, 0, batch.rows[0]);
  const reference::Softmax softmax(d.scores, d.temperature, d.loose_cut);
  std::vector<double> probabilities;
  for (const float score : d.scores) probabilities.push_back(std::exp(softmax.Logprob(score)));
  return probabilities;
}

Ids Column(const cases::Table<int64_t>& table, int64_t column) {
  Ids values;
  for (size_t i = column; i < table.all.size(); i += table.width) values.push_back(table.all[i]);
  return values;
}

TEST_P(Conformance, GTestOfIdenticalRowsUnderOneSeed) {
  Batch batch = SampleOf(Matrix::Repeat(cases::MakeRow(RowKind::kFlat, 32, 1), 40'000));
  batch.seed = 1234;
  std::vector<int64_t> counts = Histogram(Unchecked(batch).tokens.all, 32);
  const std::vector<double> probabilities = Probabilities(batch);
  EXPECT_LT(GTest(counts, probabilities), kGTestLimit);
  // The test can tell: a temperature that is off by a tenth fails it.
  batch.rows[0].temperature = 1.1F;
  EXPECT_GT(GTest(counts, Probabilities(batch)), kGTestLimit);
}

TEST_P(Conformance, GTestOfEachFilterAndOrder) {
  const std::vector<float> row = cases::MakeRow(RowKind::kFlat, 1'001, 2);
  for (Parameters parameters : std::vector<Parameters>{
           {.temperature = 0.6F},
           {.temperature = 2, .top_k = 50, .top_p = 0.9F},
           {.top_p = 0.7F, .repetition_penalty = 2, .bias = {{9, 4}}, .output = {9, 10, 11}},
           {.top_p = 0.8F, .min_p = 0.1F, .order = LOGITD_ORDER_MIN_P_FIRST},
           {.top_k = 300, .top_p = 0.6F, .order = LOGITD_ORDER_JOINT},
           {.temperature = 0.5F, .top_p = 0.5F, .order = LOGITD_ORDER_TEMPERATURE_LAST}}) {
    parameters.n = 256;
    Batch batch = SampleOf(Matrix::Repeat(row, 128, LOGITD_BF16), parameters);
    batch.masks = {cases::MakeMask(32, 0.9F, 3)};
    EXPECT_LT(GTest(Histogram(Unchecked(batch).tokens.all, row.size()), Probabilities(batch)),
              kGTestLimit)
        << cases::Describe(batch, 0);
  }
}

// One token holds 99%, and each of the others about 1e-9 or 2e-7. Those of 1e-9 share a group of
// noise with no likelier token, so they win only on the far tail of the noise itself.
TEST_P(Conformance, GTestOfTheFarTail) {
  constexpr int64_t kColumns = 262'144;
  constexpr int64_t kLikelier = 49'152;
  std::vector<float> row(kColumns, std::log(1e-9F));
  std::fill_n(row.begin(), kLikelier, std::log(2e-7F));
  row[0] = 0;
  const Batch batch = SampleOf(Matrix::Repeat(row, 256), {.n = LOGITD_MAX_DRAWS});
  const std::vector<int64_t> counts = Histogram(Unchecked(batch).tokens.all, kColumns);
  const std::vector<double> probabilities = Probabilities(batch);
  EXPECT_LT(GTest(counts, probabilities), kGTestLimit);
  const double expected =
      256 * 1024 * std::accumulate(probabilities.begin() + kLikelier, probabilities.end(), 0.0);
  EXPECT_NEAR(std::accumulate(counts.begin() + kLikelier, counts.end(), 0.0), expected,
              kGTestLimit * std::sqrt(expected));
}

TEST_P(Conformance, GTestOfIndependenceAcrossEachCoordinate) {
  constexpr int64_t kTokens = 8;
  const Batch base = SampleOf(Matrix::Repeat(std::vector<float>(kTokens, 0), 8'000), {.n = 2});
  const Outputs out = Unchecked(base);
  const Ids first = Column(out.tokens, 0);
  std::vector<Ids> neighbours = {Column(out.tokens, 1)};
  for (const auto coordinate : {&Batch::seed, &Batch::offset, &Batch::stream}) {
    Batch next = base;
    ++(next.*coordinate);
    neighbours.push_back(Column(Unchecked(next).tokens, 0));
  }
  for (Ids& pairs : neighbours) {
    for (size_t i = 0; i < pairs.size(); ++i) pairs[i] += kTokens * first[i];
    EXPECT_LT(GTest(Histogram(pairs, kTokens * kTokens), std::vector(kTokens * kTokens, 1.0)),
              kGTestLimit);
  }
}

// The drafts come from Sample under the very seed that Verify then uses.
TEST_P(Conformance, GTestOfVerifyWithDraftProbabilities) {
  constexpr int64_t kChains = 16'000;
  struct Models {
    std::vector<float> target;
    std::vector<float> draft;
    Parameters parameters;
  };
  std::vector<float> skewed(150);
  for (size_t id = 0; id < 150; ++id) skewed[id] = static_cast<float>(id + 1) / (75 * 151);
  for (const Models& models :
       {Models{LogsOf({0.1F, 0.6F, 0.3F}), {0.6F, 0.39F, 0.01F}},
        Models{
            cases::MakeRow(RowKind::kFlat, 150, 4), skewed, {.temperature = 0.8F, .top_k = 90}}}) {
    Batch drafter = SampleOf(Matrix::Repeat(LogsOf(models.draft), kChains));
    Batch batch = {.operation = Operation::kVerify,
                   .logits = Matrix::Repeat(models.target, 3 * kChains),
                   .rows = std::vector(kChains, models.parameters),
                   .draft_probs = Matrix::Repeat(models.draft, 2 * kChains)};
    for (drafter.offset = 0; drafter.offset < 2; ++drafter.offset) {
      const Ids drafts = Unchecked(drafter).tokens.all;
      for (int64_t i = 0; i < kChains; ++i) batch.rows[i].drafts.push_back(drafts[i]);
    }
    const Outputs out = Unchecked(batch);
    const std::vector<double> p = Probabilities(batch);
    for (int64_t position = 0; position < 3; ++position) {
      Ids tokens = Column(out.tokens, position);
      std::erase(tokens, -1);
      EXPECT_LT(GTest(Histogram(tokens, p.size()), p), kGTestLimit) << "position " << position;
    }
    double rate = 0;
    for (size_t id = 0; id < p.size(); ++id) rate += std::min<double>(p[id], models.draft[id]);
    EXPECT_LT(GTest(Histogram(out.accepted, 3), {1 - rate, rate * (1 - rate), rate * rate}),
              kGTestLimit);
  }
}

}  // namespace
}  // namespace logitd::conformance
