// Batches whose rows all ask for the same simple thing, for which a back end may have a shorter
// way.
#include "tests/cases/random.h"
#include "tests/conformance/suite.h"

namespace logitd::conformance {
namespace {

// Rows of every kind, a few of which fail. Half of the batches have masks, one of them missing.
Batch UniformBatch(Operation operation, int64_t most_columns, uint64_t seed) {
  cases::Random random(seed);
  const int64_t columns = random.AnySize(most_columns);
  Batch batch = cases::BatchOf(operation, cases::RandomMatrix(random.AnySize(6), columns, seed));
  batch.seed = random.Bits();
  batch.layout = random.Chance(0.7F) ? 0 : random.Bits();
  if (random.Chance(0.3F)) batch.vocab_size = random.Between(1, columns);
  if (random.Chance(0.5F)) return batch;
  for (const float density : {0.002F, 0.5F}) {
    batch.masks.push_back(cases::MakeMask((columns + 31) / 32, density, random.Bits()));
  }
  for (int64_t row = 0; row < batch.logits.rows; ++row) {
    batch.mask_index.push_back(random.Between(-1, row == 3 ? 2 : 1));
  }
  return batch;
}

TEST_P(Conformance, UntruncatedBatches) {
  for (uint64_t seed = 0; seed < 150 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    cases::Random random(~seed);
    Batch batch = UniformBatch(Operation::kSample, 70'000, seed);
    for (Parameters& row : batch.rows) {
      row.temperature = random.OneOf({0.0F, 0.01F, 0.7F, 1.0F, 50.0F, 1e-30F, 1e30F});
      if (random.Chance(0.3F)) row.seed = random.Bits();
    }
    if (batch.rows.size() > 4) batch.rows[4].temperature = random.OneOf({-1.0F, kInf, kNan});
    CheckedEverywhere(batch);
  }
}

TEST_P(Conformance, BatchesThatAreOnlyMasked) {
  for (uint64_t seed = 0; seed < 150 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Batch batch = UniformBatch(Operation::kFilter, 70'000, seed);
    batch.in_place = seed % 3 == 0;
    CheckedEverywhere(batch);
  }
}

TEST_P(Conformance, TopKOfEveryKindOfRow) {
  for (int kind = 0; kind < cases::kRowKinds; ++kind) {
    for (const LogitdDtype dtype : cases::kDtypes) {
      SCOPED_TRACE(cases::NameOf(static_cast<RowKind>(kind)));
      const Matrix scores = cases::MakeMatrix(static_cast<RowKind>(kind), 2, 30'001, dtype, 1);
      Batch batch = cases::BatchOf(Operation::kTopK, scores, {.top_k = 2'048});
      batch.sorted = dtype != LOGITD_F16;
      batch.lowest_first = kind % 2 == 1;
      CheckedEverywhere(batch);
    }
  }
}

TEST_P(Conformance, LargestRowsWithOneDraw) {
  for (const LogitdDtype dtype : {LOGITD_F32, LOGITD_BF16}) {
    const Matrix logits = cases::MakeMatrix(RowKind::kFlat, 2, LOGITD_MAX_COLUMNS - 3, dtype, 1);
    CheckedEverywhere(SampleOf(logits));
    CheckedEverywhere(SampleOf(logits.Slice(1, 1), {.top_p = 0.5F}));
    CheckedEverywhere(cases::BatchOf(Operation::kTopK, logits.Slice(1, 1), {.top_k = 100}));
  }
}

}  // namespace
}  // namespace logitd::conformance
