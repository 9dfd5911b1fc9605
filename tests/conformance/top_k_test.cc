#include <algorithm>
#include <numeric>

#include "tests/conformance/suite.h"

namespace logitd::conformance {
namespace {

using cases::MakeMatrix;

Batch TopKOf(const Matrix& scores, int64_t k) {
  Batch batch = cases::BatchOf(Operation::kTopK, scores, {.top_k = k});
  batch.with_values = true;
  return batch;
}

int64_t Fills(const Outputs& outputs, int64_t row) {
  return std::ranges::count(outputs.indices.Row(row), -1);
}

TEST_P(Conformance, TopKTakesTheLowestIndexAmongEquals) {
  Batch batch = TopKOf(Matrix::Of({{1, 7, -0.0F, 7, 0.0F, 1}}), 5);
  EXPECT_EQ(Checked(batch).indices.all, (Ids{1, 3, 0, 5, 2}));
  batch.lowest_first = true;
  EXPECT_EQ(Checked(batch).indices.all, (Ids{2, 4, 0, 5, 1}));
}

TEST_P(Conformance, TopKServesSequencesOfRepeatedLengths) {
  Batch batch = TopKOf(MakeMatrix(RowKind::kFlat, 53, 4'229, LOGITD_F32, 1), 2'048);
  batch.repeats = {4, 16, 1, 32};
  batch.lengths = {1'024, 2'048, 4'096, 4'229};
  const Outputs out = Checked(batch);
  for (int64_t row = 0; row < 53; ++row) EXPECT_EQ(Fills(out, row), row < 4 ? 1'024 : 0);
}

TEST_P(Conformance, TopKIsExactOnEveryKindOfRow) {
  for (int kind = 0; kind < cases::kRowKinds; ++kind) {
    SCOPED_TRACE(cases::NameOf(static_cast<RowKind>(kind)));
    for (const LogitdDtype dtype : {LOGITD_F32, LOGITD_BF16}) {
      Batch batch = TopKOf(MakeMatrix(static_cast<RowKind>(kind), 1, 16'385, dtype, 2), 2'048);
      for (const bool sorted : {true, false}) {
        batch.sorted = sorted;
        Checked(batch);
      }
    }
  }
}

TEST_P(Conformance, TopKPadsShortRowsAndRefusesBadLengths) {
  Batch batch = TopKOf(MakeMatrix(RowKind::kFlat, 6, 3'000, LOGITD_F32, 3), 2'048);
  batch.lengths = {0, 2'047, 2'048, 2'049, -1, 3'001};
  const Outputs out = Checked(batch);
  EXPECT_EQ(out.statuses, (Ids{kOk, kOk, kOk, kOk, kInvalid, kInvalid}));
  const Ids fills = {2'048, 1, 0, 0, 2'048, 2'048};
  for (int64_t row = 0; row < 6; ++row) EXPECT_EQ(Fills(out, row), fills[row]);
}

TEST_P(Conformance, TopKCountsNegativeInfinityAsAnEntry) {
  std::vector<float> row(100'000, -kInf);
  Ids expected(2'048);
  for (int64_t i = 0; i < 10; ++i) {
    expected[i] = 99'999 - 7 * i;
    row[expected[i]] = static_cast<float>(-i);
  }
  std::iota(expected.begin() + 10, expected.end(), 0);
  EXPECT_EQ(Checked(TopKOf(Matrix::Of({row}), 2'048)).indices.all, expected);
}

TEST_P(Conformance, TopKFillsScoresAtOrPastTheThreshold) {
  Batch batch = TopKOf(Matrix::Repeat({-kInf, 1, 2, 3}, 3), 4);
  batch.fill = -9;
  batch.rows[1].threshold = 2;
  batch.rows[2].threshold = -kInf;
  EXPECT_EQ(Checked(batch).indices.all, (Ids{3, 2, 1, 0, 3, -9, -9, -9, 3, 2, 1, -9}));
  batch.lowest_first = true;
  EXPECT_EQ(Checked(batch).indices.all, (Ids{0, 1, 2, 3, 0, 1, -9, -9, -9, -9, -9, -9}));
}

TEST_P(Conformance, TopKSeesNanOnlyInsideTheLength) {
  Batch batch = TopKOf(Matrix::Repeat({1, 2, kNan}, 2), 1);
  batch.lengths = {2, 3};
  const Outputs out = Checked(batch);
  EXPECT_EQ(out.statuses, (Ids{kOk, kHasNan}));
  EXPECT_EQ(out.indices.all, (Ids{1, -1}));
}

TEST_P(Conformance, TopKFailsARowWithAnInvalidValue) {
  Batch batch = TopKOf(Matrix::Repeat({1, 2}, 4), 1);
  batch.rows[1].top_k = -1;
  batch.rows[2].top_k = LOGITD_MAX_TOP_K + 1;
  batch.rows[3].threshold = kNan;
  EXPECT_EQ(Checked(batch).statuses, (Ids{kOk, kInvalid, kInvalid, kInvalid}));
}

TEST_P(Conformance, TopKLargeRowsOfSparseAttention) {
  for (const RowKind kind : {RowKind::kFlat, RowKind::kClustered, RowKind::kAscending}) {
    Batch batch = TopKOf(MakeMatrix(kind, 2, 163'840, LOGITD_F32, 4), 2'048);
    batch.lengths = {163'840, 131'071};
    Checked(batch);
    batch.rows[1].top_k = LOGITD_MAX_TOP_K;
    Checked(batch);
  }
}

}  // namespace
}  // namespace logitd::conformance
