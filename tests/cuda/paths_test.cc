// The tests to run under compute-sanitizer: few rows, in allocations of their exact sizes. They are
// many and short, so that they spread evenly over shards.
#include <algorithm>

#include "tests/cases/random_batch.h"
#include "tests/cuda/device.h"
#include "tests/cuda/gpu_test.h"

namespace logitd::cases {
namespace {

void Compare(Batch batch) {
  // Further draws take the same paths again, and racecheck is slow.
  for (Parameters& row : batch.rows) row.n = std::min<int64_t>(row.n, 2);
  DeviceArena arena(/*exact=*/true);
  EXPECT_EQ(Difference(batch, RunOnGpu(batch, arena), RunOnCpu(batch)), "");
}

constexpr int kParts = 4;
constexpr RowKind kKinds[kParts] = {RowKind::kZipf, RowKind::kFlat, RowKind::kClustered,
                                    RowKind::kTies};
// Widths that several blocks share, then one too wide for a summary of every group of tokens.
constexpr int64_t kWidths[kParts] = {16'411, 33'000, 65'537, 400'003};

class Paths : public GpuTest, public testing::WithParamInterface<int> {
 protected:
  static RowKind Kind() { return kKinds[GetParam()]; }

  static void CompareRandom(Operation operation) {
    const int64_t rows = operation == Operation::kVerify ? 4 : 2;
    for (int seed = GetParam(); seed < 16; seed += kParts) {
      Compare(RandomBatch(operation, rows + 1, RandomWidth(8'000, seed), seed));
    }
    const int64_t columns = kWidths[GetParam()];
    Compare(RandomBatch(operation, columns < 100'000 ? rows : rows / 2, columns, columns));
  }
};

INSTANTIATE_TEST_SUITE_P(, Paths, testing::Range(0, kParts));

TEST_P(Paths, Sample) { CompareRandom(Operation::kSample); }
TEST_P(Paths, Filter) { CompareRandom(Operation::kFilter); }
TEST_P(Paths, TopK) { CompareRandom(Operation::kTopK); }
TEST_P(Paths, Verify) { CompareRandom(Operation::kVerify); }

TEST_P(Paths, EveryFilter) {
  Batch batch = EveryFilter(Kind(), 9'002);
  Compare(batch);
  batch.operation = Operation::kFilter;
  Compare(batch);
}

TEST_P(Paths, EveryFilterWithExtras) {
  Batch batch = EveryFilter(Kind(), 9'002);
  for (int64_t i = 0; i < std::ssize(batch.rows); ++i) {
    Parameters& row = batch.rows[i];
    row.repetition_penalty = 1.5F;
    row.output = row.named = {0, 9'001, 0};
    row.n = 2;
    row.logprobs = i % 4 == 0 ? LOGITD_MAX_TOP_LOGPROBS : 5;
    row.logprob_mode = i % 3;
    row.entropy = 1;
    row.kept_cap = 2'000;
  }
  Compare(batch);
}

// bf16 rows without edits, whose total weight comes from their counts.
TEST_P(Paths, Logprobs) {
  Batch batch = BatchOf(Operation::kSample, MakeMatrix(Kind(), 4, 16'411, LOGITD_BF16, 1));
  batch.rows = {{.top_k = 50, .logprobs = 20},
                {.top_p = 0.9F, .logprobs = 5, .entropy = 1},
                {.temperature = 0, .logprobs = 2},
                {.logprobs = 1, .logprob_mode = LOGITD_LOGPROBS_PROCESSED}};
  batch.masks = {MakeMask(513, 0.5F, 1)};
  batch.mask_index = {-1, -1, 0, 0};
  Compare(batch);
}

TEST_P(Paths, UntruncatedAndOnlyMasked) {
  Batch batch = BatchOf(Operation::kSample, MakeMatrix(Kind(), 3, 16'411, LOGITD_BF16, 1));
  batch.masks = {MakeMask(513, 0.5F, 1)};
  batch.operation = Operation::kFilter;
  Compare(batch);
  batch.operation = Operation::kSample;
  batch.rows = {{}, {.temperature = 0}, {.temperature = 1e30F}};
  Compare(batch);
}

// Temperatures and cuts for which the fine bins settle little, so that winners have to be judged.
TEST_P(Paths, WinnersNearACut) {
  const Matrix logits = Matrix::Repeat(MakeRow(Kind(), 9'002, 1), 4, LOGITD_F32);
  Batch batch = BatchOf(Operation::kSample, logits);
  batch.rows = {{.temperature = 1e4F, .top_p = 0.5F},
                {.temperature = 1e-4F, .top_k = 101},
                {.temperature = 1e4F, .top_k = 4'500},
                {.top_k = 50, .top_p = 0.002F, .order = LOGITD_ORDER_JOINT}};
  Compare(batch);
}

// More rows with edits than there is scratch for, so that launches take turns with it.
TEST_F(GpuTest, PathsOfEditsOfManyRows) {
  Compare(BatchOf(Operation::kSample, MakeMatrix(RowKind::kZipf, 270, 70, LOGITD_BF16, 1),
                  {.temperature = 0, .presence_penalty = 5, .banned = {69}, .output = {0, 1}}));
}

TEST_P(Paths, TopKOfEverySize) {
  Batch batch = BatchOf(Operation::kTopK, MakeMatrix(Kind(), 3, 16'385, LOGITD_F32, 1));
  batch.rows = {{.top_k = 20}, {.top_k = 2'048}, {.top_k = 5'000}};
  batch.with_values = true;
  batch.sorted = Kind() != RowKind::kClustered;
  Compare(batch);
  // Without the largest k, the batch takes another kernel.
  batch.logits = batch.logits.Slice(0, 2);
  batch.rows.pop_back();
  Compare(batch);
}

}  // namespace
}  // namespace logitd::cases
