// Random batches against the oracle. A failure names the seed that makes its batch, and
// --gtest_random_seed=N draws other batches.
#include <cmath>

#include "tests/cases/random.h"
#include "tests/cases/random_batch.h"
#include "tests/cases/run.h"
#include "tests/conformance/suite.h"

namespace logitd::conformance {

void Conformance::CheckedEverywhere(const Batch& batch) {
  const Outputs outputs = Checked(batch);
  SelectCpuTarget("");
  EXPECT_EQ(cases::Difference(batch, outputs, cases::RunOnCpu(batch)), "")
      << "between this back end and the CPU's best target";
  SelectCpuTarget(GetParam());
}

void Conformance::RandomBatches(Operation operation, const Sizes& sizes) {
  for (int i = 0; i < sizes.batches && !HasFailure(); ++i) {
    const uint64_t seed =
        (sizes.columns + int64_t{1'000'000} * GTEST_FLAG_GET(random_seed)) * 10'000 + i;
    SCOPED_TRACE("seed " + std::to_string(seed));
    cases::Random random(seed);
    const int64_t columns =
        sizes.wide ? random.OneOf<int64_t>({32'000, 50'257, 128'256, 151'936, sizes.columns,
                                            random.Between(10'000, sizes.columns)})
                   : cases::RandomWidth(sizes.columns, seed);
    CheckedEverywhere(cases::RandomBatch(operation, random.AnySize(sizes.rows), columns, seed));
  }
}

namespace {

constexpr Sizes kNarrow{.batches = 1000, .rows = 24, .columns = 600};
constexpr Sizes kMedium{.batches = 400, .rows = 10, .columns = 20'000};
constexpr Sizes kWide{.batches = 30, .rows = 6, .columns = 262'144, .wide = true};
constexpr Sizes kTall{.batches = 10, .rows = 3000, .columns = 200};

TEST_P(Conformance, SampleRandomNarrow) { RandomBatches(Operation::kSample, kNarrow); }
TEST_P(Conformance, SampleRandomMedium) { RandomBatches(Operation::kSample, kMedium); }
TEST_P(Conformance, SampleRandomLargeRows) { RandomBatches(Operation::kSample, kWide); }
TEST_P(Conformance, SampleRandomLargeBatches) { RandomBatches(Operation::kSample, kTall); }
TEST_P(Conformance, FilterRandomNarrow) { RandomBatches(Operation::kFilter, kNarrow); }
TEST_P(Conformance, FilterRandomMedium) { RandomBatches(Operation::kFilter, kMedium); }
TEST_P(Conformance, FilterRandomLargeRows) { RandomBatches(Operation::kFilter, kWide); }
TEST_P(Conformance, FilterRandomLargeBatches) { RandomBatches(Operation::kFilter, kTall); }
TEST_P(Conformance, TopKRandomNarrow) { RandomBatches(Operation::kTopK, kNarrow); }
TEST_P(Conformance, TopKRandomMedium) { RandomBatches(Operation::kTopK, kMedium); }
TEST_P(Conformance, TopKRandomLargeRows) { RandomBatches(Operation::kTopK, kWide); }
TEST_P(Conformance, TopKRandomLargeBatches) { RandomBatches(Operation::kTopK, kTall); }
TEST_P(Conformance, VerifyRandomNarrow) { RandomBatches(Operation::kVerify, kNarrow); }
TEST_P(Conformance, VerifyRandomMedium) { RandomBatches(Operation::kVerify, kMedium); }
TEST_P(Conformance, VerifyRandomLargeRows) { RandomBatches(Operation::kVerify, kWide); }
TEST_P(Conformance, VerifyRandomLargeBatches) { RandomBatches(Operation::kVerify, kTall); }

TEST_P(Conformance, SampleEveryKindOfRowAndFilter) {
  for (int kind = 0; kind < cases::kRowKinds; ++kind) {
    SCOPED_TRACE(cases::NameOf(static_cast<RowKind>(kind)));
    for (const int64_t columns : {2'500, 9'002}) {
      Batch batch = cases::EveryFilter(static_cast<RowKind>(kind), columns);
      CheckedEverywhere(batch);
      for (Parameters& row : batch.rows) row.kept_cap = 0;
      CheckedEverywhere(batch);
    }
  }
}

TEST_P(Conformance, SampleEveryKindOfLargeRowAndFilter) {
  for (int kind = 0; kind < cases::kRowKinds; ++kind) {
    SCOPED_TRACE(cases::NameOf(static_cast<RowKind>(kind)));
    Batch batch = cases::EveryFilter(static_cast<RowKind>(kind), 128'256);
    const Ids tokens = Unchecked(batch).tokens.all;
    for (Parameters& row : batch.rows) row.kept_cap = 0;
    EXPECT_EQ(Checked(batch).tokens.all, tokens);
  }
}

// One token over a wide floor of equal ones, whose rounding errors all point the same way. Each
// threshold sits just outside its tolerance, on either side of where the floor is dropped.
TEST_P(Conformance, ThresholdsHoldTheirTolerancesOnLargeRows) {
  constexpr int64_t kColumns = 262'144;
  cases::Random random(1);
  for (int trial = 0; trial < 40; ++trial) {
    const float temperature = random.Uniform(0.3F, 2);
    std::vector<float> row(kColumns, random.Uniform(-1, 1));
    row[7] = row[0] + temperature * random.Uniform(10, 15);
    const double ratio = std::exp((double{row[0]} - row[7]) / temperature);
    const double mass = 1 / (1 + (kColumns - 1) * ratio);
    Batch batch = SampleOf(Matrix::Repeat(row, 4), {.temperature = temperature, .kept_cap = 0});
    batch.rows[0].top_p = static_cast<float>(mass - 5.4e-7);
    batch.rows[1].top_p = static_cast<float>(mass + 5.4e-7);
    batch.rows[2].min_p = static_cast<float>(ratio * (1 + 1.01e-5));
    batch.rows[3].min_p = static_cast<float>(ratio * (1 - 1.01e-5));
    ASSERT_EQ(Unchecked(batch).kept_sizes.all, (Ids{1, kColumns, 1, kColumns})) << trial;
  }
}

TEST_P(Conformance, LargestRows) {
  const Matrix flat = cases::MakeMatrix(RowKind::kFlat, 1, LOGITD_MAX_COLUMNS, LOGITD_F32, 1);
  CheckedEverywhere(SampleOf(
      flat, {.top_p = 0.2F, .banned = {LOGITD_MAX_COLUMNS - 1}, .logprobs = 3, .kept_cap = 0}));
  // As many weights as there can be, all at their largest, and then all near their smallest.
  std::vector<float> row(LOGITD_MAX_COLUMNS, 0);
  CheckedEverywhere(SampleOf(Matrix::Of({row}, LOGITD_BF16), {.top_p = 0.5F, .entropy = 1}));
  row.back() = 28.5F;
  row[7] = 28;
  CheckedEverywhere(
      cases::BatchOf(Operation::kFilter, Matrix::Of({row}, LOGITD_F16), {.top_p = 0.9999995F}));
  const Matrix odd = cases::MakeMatrix(RowKind::kTies, 1, 1'000'003, LOGITD_BF16, 2);
  CheckedEverywhere(cases::BatchOf(Operation::kTopK, odd, {.top_k = LOGITD_MAX_TOP_K}));
}

TEST_P(Conformance, LargestBatch) {
  CheckedEverywhere(cases::RandomBatch(Operation::kSample, LOGITD_MAX_ROWS, 9, 1));
}

}  // namespace
}  // namespace logitd::conformance
