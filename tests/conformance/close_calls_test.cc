// Rows on which a back end's estimates and bounds settle nothing, so that it must be exact.
#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "kernels/rules/noise.h"
#include "tests/conformance/suite.h"

namespace logitd::conformance {
namespace {

constexpr uint64_t kSeed = 11;
constexpr int32_t kColumns = 20'001;

// One row, made with knowledge of the noise that it will be drawn with.
Batch AgainstTheNoise(const std::function<double(const rules::Noise&, int32_t)>& logit_of,
                      Parameters parameters, int32_t columns = kColumns) {
  const rules::Noise noise({.seed = kSeed, .offset = 0, .stream = 0});
  std::vector<float> logits(columns);
  for (int32_t token = 0; token < columns; ++token) {
    logits[token] = static_cast<float>(logit_of(noise, token));
  }
  parameters.seed = kSeed;
  return SampleOf(Matrix::Of({logits}), parameters);
}

TEST_P(Conformance, EveryKeyTiesButForRounding) {
  const auto cancels = [](const rules::Noise& noise, int32_t token) {
    return -noise.Gumbel(token);
  };
  for (const int64_t top_k : {0, 50, 1'000}) {
    CheckedEverywhere(AgainstTheNoise(cancels, {.top_k = top_k}));
    CheckedEverywhere(AgainstTheNoise(cancels, {.top_k = top_k, .n = 3}));
  }
}

TEST_P(Conformance, EveryTokenReachesItsGroupsBound) {
  const auto cancels_least = [](const rules::Noise& noise, int32_t token) {
    return rules::Log(rules::Exponential(noise.GroupBits(token / rules::kGroupSize)));
  };
  // The wider row has more contenders than any list of them holds.
  for (const int32_t columns : {kColumns, 600'001}) {
    for (const float min_p : {0.0F, 1e-9F}) {
      CheckedEverywhere(AgainstTheNoise(cancels_least, {.min_p = min_p}, columns));
    }
  }
}

// Here the lower a score is, the higher its key: a filter drops one winner after another.
TEST_P(Conformance, EachRedrawGainsOnlyOneToken) {
  const auto nearly_cancels = [](const rules::Noise& noise, int32_t token) {
    return -0.9 * noise.Gumbel(token);
  };
  for (const float top_p : {0.1F, 0.9F}) {
    CheckedEverywhere(AgainstTheNoise(nearly_cancels, {.top_p = top_p}));
  }
  CheckedEverywhere(AgainstTheNoise(nearly_cancels, {.top_k = 9'000}));
  CheckedEverywhere(AgainstTheNoise(nearly_cancels, {.top_k = 1'000}));
}

// The highest score has the worst noise in a quarter of a million, and loses to a token whose key
// is nearly as low.
TEST_P(Conformance, AWinnerWithAVeryLowKeyIsFound) {
  const rules::Noise noise({.seed = kSeed, .offset = 0, .stream = 0});
  int32_t unluckiest = kColumns;
  while (noise.Gumbel(unluckiest) > -2.5) ++unluckiest;
  const int32_t rival = rules::LeastPosition(noise.GroupBits(0));
  const auto logit_of = [&](const rules::Noise& /*noise*/, int32_t token) {
    if (token == rival) return noise.Gumbel(unluckiest) + 0.02 - noise.Gumbel(rival);
    return token == unluckiest ? 0.0 : -40.0;
  };
  for (const int64_t top_k : {0, 5'000}) {
    const Batch batch = AgainstTheNoise(logit_of, {.top_k = top_k}, unluckiest + 1);
    EXPECT_EQ(Checked(batch).tokens.all, Ids{rival});
  }
}

TEST_P(Conformance, TopPOnTheEdgeOfABf16ValueKeepsAllOrNoneOfIt) {
  const Matrix logits = cases::MakeMatrix(RowKind::kFlat, 1, kColumns, LOGITD_BF16, 1);
  double above = 0;
  double total = 0;
  for (const double logit : logits.Row(0)) {
    total += std::exp(logit);
    if (logit > 1.5) above += std::exp(logit);
  }
  const std::vector<double> offsets = {-1e-4, -2e-5, -2e-6, 2e-6, 2e-5, 1e-4};
  Batch batch = cases::BatchOf(Operation::kFilter,
                               Matrix::Repeat(logits.Row(0), std::ssize(offsets), LOGITD_BF16));
  for (size_t row = 0; row < offsets.size(); ++row) {
    batch.rows[row].top_p = static_cast<float>(above / total + offsets[row]);
  }
  const Matrix filtered = Checked(batch).filtered;
  EXPECT_LT(Survivors(filtered, 2).size(), Survivors(filtered, 3).size());
}

TEST_P(Conformance, TopPOnTheWinnersEdgeAgreesWithTheKeptSet) {
  const std::vector<float> logits = cases::MakeRow(RowKind::kFlat, kColumns, 1);
  const int64_t winner = Token(logits, {.seed = kSeed});
  double above = 0;
  double total = 0;
  for (const double logit : logits) {
    total += std::exp(logit);
    if (logit > logits[winner]) above += std::exp(logit);
  }

  constexpr int kRows = 41;
  Batch batch = SampleOf(Matrix::Repeat(logits, kRows), {.seed = kSeed});
  for (int row = 0; row < kRows; ++row) {
    batch.rows[row].top_p = static_cast<float>(above / total + 5e-8 * (row - kRows / 2));
  }
  CheckedEverywhere(batch);
  const Outputs drawn_first = Unchecked(batch);
  EXPECT_NE(drawn_first.tokens.Row(0), Ids{winner});
  EXPECT_EQ(drawn_first.tokens.Row(kRows - 1), Ids{winner});

  for (Parameters& row : batch.rows) row.kept_cap = 0;
  const Outputs cut_first = Unchecked(batch);
  for (int row = 0; row < kRows; ++row) {
    EXPECT_EQ(drawn_first.tokens.Row(row), cut_first.tokens.Row(row)) << "row " << row;
  }
}

TEST_P(Conformance, TopKOnTheWinnersEdgeKeepsItOrTakesTheNext) {
  const std::vector<float> logits = cases::MakeRow(RowKind::kFlat, kColumns, 1);
  for (uint64_t seed = 0; seed < 12; ++seed) {
    const int64_t winner = Token(logits, {.top_k = 5'000, .seed = seed});
    const int64_t higher =
        std::ranges::count_if(logits, [&](float logit) { return logit > logits[winner]; });
    if (higher == 0) continue;
    Batch batch = SampleOf(Matrix::Repeat(logits, 2), {.seed = seed});
    batch.rows[0].top_k = higher + 1;
    batch.rows[1].top_k = higher;
    const Outputs out = Checked(batch);
    EXPECT_EQ(out.tokens.Row(0), Ids{winner});
    EXPECT_NE(out.tokens.Row(1), Ids{winner});
  }
}

}  // namespace
}  // namespace logitd::conformance
