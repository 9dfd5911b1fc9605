#include <set>

#include "tests/cases/random.h"
#include "tests/conformance/suite.h"

namespace logitd::conformance {
namespace {

using cases::MakeMatrix;
using cases::MakeRow;

TEST_P(Conformance, ASeedRepeatsAndEveryCoordinateMatters) {
  Batch batch = SampleOf(MakeMatrix(RowKind::kFlat, 16, 500, LOGITD_F32, 4));
  batch.seed = 99;
  batch.offset = 3;
  const Ids tokens = Checked(batch).tokens.all;
  EXPECT_EQ(Unchecked(batch).tokens.all, tokens);
  for (const auto coordinate : {&Batch::seed, &Batch::offset, &Batch::stream}) {
    for (const int bit : {0, 32, 63}) {
      Batch changed = batch;
      changed.*coordinate ^= uint64_t{1} << bit;
      EXPECT_NE(Checked(changed).tokens.all, tokens);
    }
  }
}

TEST_P(Conformance, ASplitBatchDrawsTheSameTokens) {
  const std::vector<float> row = MakeRow(RowKind::kFlat, 200, 5);
  const Ids whole = Checked(SampleOf(Matrix::Repeat(row, 1000))).tokens.all;
  Ids pieces;
  for (const int64_t rows : {1, 666, 333}) {
    Batch piece = SampleOf(Matrix::Repeat(row, rows));
    piece.stream = pieces.size();
    const Ids tokens = Unchecked(piece).tokens.all;
    pieces.insert(pieces.end(), tokens.begin(), tokens.end());
  }
  EXPECT_EQ(pieces, whole);
  EXPECT_GT(std::set(whole.begin(), whole.end()).size(), 100U);
}

TEST_P(Conformance, ARowWithItsOwnSeedIgnoresItsPlace) {
  const std::vector<float> row = MakeRow(RowKind::kFlat, 5000, 6);
  Batch batch = SampleOf(Matrix::Repeat(row, 9), {.seed = 11});
  batch.stream = 1000;
  batch.rows[8].stream = 4;
  Ids expected(8, Token(row, {.seed = 11}));
  Batch shared = SampleOf(Matrix::Repeat(row, 5));
  shared.seed = 11;
  expected.push_back(Checked(shared).tokens.all[4]);
  EXPECT_EQ(Checked(batch).tokens.all, expected);
}

TEST_P(Conformance, TheFirstOfManyDrawsIsTheSingleDraw) {
  Batch batch = OnEveryPath(MakeRow(RowKind::kFlat, 300, 7));
  const Ids single = Checked(batch).tokens.all;
  for (Parameters& row : batch.rows) row.n = LOGITD_MAX_DRAWS;
  batch.rows[1].n = 2;
  const Outputs many = Checked(batch);
  for (size_t row = 0; row < single.size(); ++row) EXPECT_EQ(many.tokens.Row(row)[0], single[row]);
}

TEST_P(Conformance, DtypesThatHoldTheSameValuesAgree) {
  cases::Random random(8);
  std::vector<float> row(3001);
  for (float& value : row) value = static_cast<float>(random.Between(-100, 100)) / 16;
  std::vector<Outputs> outputs;
  for (const LogitdDtype dtype : cases::kDtypes) {
    Batch batch = OnEveryPath(row, dtype);
    for (Parameters& parameters : batch.rows) parameters.logprobs = parameters.kept_cap = 100;
    outputs.push_back(Checked(batch));
    EXPECT_EQ(cases::Difference(batch, outputs.front(), outputs.back()), "");
  }
}

TEST_P(Conformance, ShrinkingTheKeptSetLeavesAWinnerInIt) {
  const Matrix logits = MakeMatrix(RowKind::kZipf, 64, 1000, LOGITD_F32, 9);
  const Outputs wide = Checked(SampleOf(logits, {.logprobs = 0}));
  const Ids narrow = Checked(SampleOf(logits, {.top_k = 5})).tokens.all;
  for (int64_t row = 0; row < logits.rows; ++row) {
    EXPECT_EQ(narrow[row] == wide.tokens.all[row], wide.ranks.all[row] <= 5);
  }
}

}  // namespace
}  // namespace logitd::conformance
