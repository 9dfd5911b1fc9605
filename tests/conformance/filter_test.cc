#include <algorithm>
#include <cmath>
#include <functional>

#include "tests/cases/packed.h"
#include "tests/cases/random.h"
#include "tests/conformance/suite.h"

namespace logitd::conformance {
namespace {

Batch FilterOf(const Matrix& logits, const Parameters& parameters = {}) {
  return cases::BatchOf(Operation::kFilter, logits, parameters);
}

Matrix TwoSmallRows() {
  return Matrix::Of({LogsOf({0.2F, 0.3F, 0.5F}), LogsOf({0.5F, 0.1F, 0.4F})});
}

TEST_P(Conformance, FilterWithAMaskAloneAppliesIt) {
  const std::vector<Ids> allowed = {{3, 7, 50, 129}, {0, 42, 63}};
  for (const LogitdDtype dtype : cases::kDtypes) {
    for (const bool in_place : {false, true}) {
      Batch batch = FilterOf(cases::MakeMatrix(RowKind::kFlat, 2, 130, dtype, 1));
      batch.masks = {cases::MaskOf(5, allowed[0]), cases::MaskOf(5, allowed[1])};
      batch.values = LOGITD_VALUES_UNSPECIFIED;
      batch.in_place = in_place;
      const Matrix filtered = Checked(batch).filtered;
      EXPECT_EQ(Survivors(filtered, 0), allowed[0]);
      EXPECT_EQ(Survivors(filtered, 1), allowed[1]);
    }
  }
}

TEST_P(Conformance, FilterTopPDropsTheTail) {
  const Matrix filtered = Checked(FilterOf(TwoSmallRows(), {.top_k = 3, .top_p = 0.79F})).filtered;
  EXPECT_EQ(Survivors(filtered, 0), (Ids{1, 2}));
  EXPECT_EQ(Survivors(filtered, 1), (Ids{0, 2}));
}

TEST_P(Conformance, FilterTopPOfOneKeepsEverything) {
  const Matrix filtered = Checked(FilterOf(TwoSmallRows(), {.top_k = 3, .top_p = 1})).filtered;
  for (const int64_t row : {0, 1}) EXPECT_EQ(filtered.Row(row), TwoSmallRows().Row(row));
  EXPECT_EQ(Survivors(Checked(FilterOf(Matrix::Of({{0, -1e30F}}))).filtered, 0), (Ids{0, 1}));
}

TEST_P(Conformance, FilterTakesAKForEachRow) {
  Batch batch = FilterOf(TwoSmallRows(), {.top_k = 3, .top_p = 0.79F});
  batch.rows[0].top_k = 1;
  const Matrix filtered = Checked(batch).filtered;
  EXPECT_EQ(Survivors(filtered, 0), (Ids{2}));
  EXPECT_EQ(Survivors(filtered, 1), (Ids{0, 2}));
}

TEST_P(Conformance, FilterKeepsTiesEvenWhenGreedy) {
  Batch batch = FilterOf(Matrix::Repeat(LogsOf({0.3F, 0.3F, 0.3F, 0.1F}), 3));
  batch.rows = {{.top_k = 4, .top_p = 0.2F}, {.top_k = 1}, {.temperature = 0}};
  const Matrix filtered = Checked(batch).filtered;
  for (int64_t row = 0; row < 3; ++row) EXPECT_EQ(Survivors(filtered, row), (Ids{0, 1, 2}));
}

TEST_P(Conformance, FilterBlanksPaddingAndFailedRows) {
  Batch batch =
      FilterOf(Matrix::Of({{-0.0F, 1, kNan}, {0, kNan, 1}, {-kInf, -kInf, 1}, {0, 1, 2}}));
  batch.vocab_size = 2;
  batch.rows[3].top_p = 2;
  for (const bool in_place : {false, true}) {
    batch.in_place = in_place;
    const Outputs out = Checked(batch);
    EXPECT_EQ(out.statuses, (Ids{kOk, kHasNan, kEmpty, kInvalid}));
    EXPECT_EQ(out.filtered.Bits(0, 0), 0x80000000);
    EXPECT_EQ(Survivors(out.filtered, 0), (Ids{0, 1}));
    for (const int64_t row : {1, 2, 3}) EXPECT_EQ(Survivors(out.filtered, row), Ids{});
  }
}

TEST_P(Conformance, FilterGivesOriginalOrProcessedValues) {
  Batch batch = FilterOf(Matrix::Of({{0, 1, 2}}, LOGITD_BF16),
                         {.temperature = 0.5F, .top_k = 2, .bias = {{0, 3}}});
  EXPECT_EQ(Checked(batch).filtered.Row(0), (std::vector<float>{0, -kInf, 2}));
  batch.values = LOGITD_VALUES_PROCESSED;
  const std::vector<float> logprobs = Checked(batch).filtered.Row(0);
  EXPECT_NEAR(logprobs[0], -std::log1p(std::exp(-2.0)), 1e-5);
  EXPECT_NEAR(logprobs[2], -std::log1p(std::exp(2.0)), 3e-5);
}

// 1,024 x 131,072 uniform logits, filtered in place: about half the rows by a k below 10 and half
// by a random p. The oracle's sort would take too long, so the kept sets are checked directly.
constexpr int64_t kRows = 1024;
constexpr int64_t kColumns = 131'072;

// Row r is a window into one long random row.
class UniformRows {
 public:
  UniformRows() : pool_(cases::MakeRow(RowKind::kUniform, kColumns + kRows * kStep, 33)) {
    for (const float logit : pool_) weights_.push_back(std::exp(static_cast<double>(logit)));
  }

  [[nodiscard]] Batch Build() const {
    const Matrix logits = Matrix::Blank(kRows, kColumns, LOGITD_F32);
    for (int64_t row = 0; row < kRows; ++row) logits.SetRow(row, Logits(row));
    return FilterOf(logits);
  }

  [[nodiscard]] std::span<const float> Logits(int64_t row) const {
    return {&pool_[row * kStep], kColumns};
  }

  struct Summary {
    int64_t kept = 0;
    int64_t above_cut = 0;
    double mass = 0;
    double mass_above_cut = 0;
    bool is_cut = true;  // Whether just the scores from some cut upwards were kept, unchanged.
  };

  [[nodiscard]] Summary Summarize(const Matrix& filtered, int64_t row) const {
    const std::span found(reinterpret_cast<const float*>(filtered.Address(row)), kColumns);
    const std::span<const float> logits = Logits(row);
    float cut = kInf;
    for (const float value : found) cut = std::min(cut, std::fabs(value));
    Summary summary;
    double total = 0;
    for (int64_t id = 0; id < kColumns; ++id) {
      const double weight = weights_[row * kStep + id];
      const int kept = logits[id] >= cut ? 1 : 0;
      const int above = logits[id] > cut ? 1 : 0;
      const float choices[] = {-kInf, logits[id]};
      summary.is_cut &= found[id] == choices[kept];
      summary.kept += kept;
      summary.above_cut += above;
      summary.mass += weight * kept;
      summary.mass_above_cut += weight * above;
      total += weight;
    }
    summary.mass /= total;
    summary.mass_above_cut /= total;
    return summary;
  }

 private:
  static constexpr int64_t kStep = 1021;

  std::vector<float> pool_;
  std::vector<double> weights_;
};

Call InPlace(const Batch& batch, cases::Arena& arena) {
  Batch unplaced = batch;
  unplaced.in_place = true;
  unplaced.logits.borrowed = true;
  return cases::Pack(unplaced, arena);
}

TEST_P(Conformance, FilterLargeBatchByTopK) {
  const UniformRows rows;
  Batch batch = rows.Build();
  cases::Random random(1);
  for (Parameters& row : batch.rows) {
    row.top_k = random.Chance(0.5F) ? kColumns : random.Between(1, 9);
  }
  cases::Arena arena;
  Execute(InPlace(batch, arena));
  for (int64_t row = 0; row < kRows; ++row) {
    const UniformRows::Summary summary = rows.Summarize(batch.logits, row);
    ASSERT_TRUE(summary.is_cut) << "row " << row;
    ASSERT_GE(summary.kept, batch.rows[row].top_k) << "row " << row;
    ASSERT_LT(summary.above_cut, batch.rows[row].top_k) << "row " << row;
  }
}

TEST_P(Conformance, FilterLargeBatchByTopP) {
  const UniformRows rows;
  Batch batch = rows.Build();
  cases::Random random(2);
  for (Parameters& row : batch.rows) row.top_p = random.Chance(0.5F) ? 1 : random.Unit();
  cases::Arena arena;
  Execute(InPlace(batch, arena));
  for (int64_t row = 0; row < kRows; ++row) {
    const UniformRows::Summary summary = rows.Summarize(batch.logits, row);
    const double p = batch.rows[row].top_p;
    ASSERT_TRUE(summary.is_cut) << "row " << row;
    ASSERT_GE(summary.mass, p - 5e-7) << "row " << row;
    ASSERT_LT(summary.mass_above_cut, p + 5e-7) << "row " << row;
  }
}

}  // namespace
}  // namespace logitd::conformance
