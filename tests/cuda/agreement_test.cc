// The GPU against the CPU, bit for bit. --gtest_random_seed=N draws other batches.
#include <atomic>
#include <cstring>
#include <iostream>

#include "tests/cases/random.h"
#include "tests/cases/random_batch.h"
#include "tests/cuda/device.h"
#include "tests/cuda/gpu_test.h"

namespace logitd::cases {
namespace {

constexpr int kMostFailuresShown = 8;

struct Range {
  int64_t low;
  int64_t high;
};

// Each matrix serves many batches, since rows take longer to make than to sample.
struct Plan {
  int matrices;
  int batches;
  Range rows;
  Range columns;
};

// Up to `distinct` random rows, repeated.
Matrix PooledMatrix(int64_t rows, int64_t columns, uint64_t seed) {
  const int64_t distinct = std::min(rows, std::max<int64_t>(12, 500'000 / columns));
  Matrix pool = RandomMatrix(distinct, columns, seed);
  if (distinct == rows) return pool;
  Matrix matrix = Matrix::Blank(rows, columns, pool.dtype, pool.stride - columns,
                                (pool.data - pool.owner.get()) / SizeOf(pool.dtype));
  for (int64_t row = 0; row < rows; ++row) {
    std::memcpy(matrix.Address(row), pool.Address(row % distinct), pool.Slice(0, 1).Bytes());
  }
  return matrix;
}

class Agreement : public GpuTest {
 protected:
  // Returns the number of rows on which both back ends gave a result and not a failure.
  int64_t Compare(Operation operation, const Plan& plan) {
    std::atomic<int64_t> served = 0;
    ParallelFor(plan.matrices, [&](int64_t index) {
      thread_local DeviceArena arena;
      const uint64_t seed =
          (plan.columns.high + int64_t{1'000'000} * GTEST_FLAG_GET(random_seed)) * 10'000 + index;
      Random random(seed);
      int64_t columns = RandomWidth(plan.columns.high, seed);
      if (columns < plan.columns.low) {
        columns = random.Between(plan.columns.low, plan.columns.high);
        if (random.Chance(0.5F)) columns -= columns % 128;
      }
      const Matrix matrix =
          PooledMatrix(plan.rows.high, index == 0 ? plan.columns.high : columns, seed);
      for (int i = 0; i < plan.batches && failures_ < kMostFailuresShown; ++i) {
        const int64_t rows = plan.rows.low + random.AnySize(plan.rows.high - plan.rows.low + 1) - 1;
        const Batch batch = RandomBatch(
            operation, matrix.Slice(random.Between(0, matrix.rows - rows), rows), random.Bits());
        const Outputs gpu = RunOnGpu(batch, arena);
        const std::string difference = Difference(batch, gpu, RunOnCpu(batch));
        served += std::ranges::count(gpu.statuses, LOGITD_ROW_OK);
        if (difference.empty() || ++failures_ > kMostFailuresShown) continue;
        ADD_FAILURE() << "seed " << seed << ", batch " << i << ": GPU and CPU give " << difference;
      }
    });
    std::cout << served << " rows served, of up to " << plan.columns.high << " columns\n";
    return served;
  }

  void CompareAllSizes(Operation operation) {
    Compare(operation, {32, 3, {500, 3000}, {1, 512}});
    Compare(operation, {64, 10, {1, 300}, {1, 16'384}});
    Compare(operation, {16, 8, {1, 150}, {16'384, 262'144}});
  }

 private:
  std::atomic<int> failures_ = 0;
};

TEST_F(Agreement, Sample) {
  const int64_t narrow = Compare(Operation::kSample, {128, 4, {2000, 6000}, {1, 512}}) +
                         Compare(Operation::kSample, {192, 16, {1, 300}, {1, 16'384}});
  const int64_t wide = Compare(Operation::kSample, {48, 12, {1, 300}, {16'384, 262'144}}) +
                       Compare(Operation::kSample, {8, 2, {1000, 2000}, {16'384, 32'000}});
  EXPECT_GE(narrow + wide, 1'000'000);
  EXPECT_GE(wide, 20'000);
}

// So many of the widest rows that a block's part of one is more than a draw takes at once.
TEST_F(Agreement, SampleFromTheLongestSlices) {
  DeviceArena arena;
  const Matrix logits = MakeMatrix(RowKind::kFlat, 9, LOGITD_MAX_COLUMNS - 3, LOGITD_F32, 1);
  for (const Parameters& parameters :
       std::vector<Parameters>{{}, {.top_p = 0.9F}, {.top_k = 1'000}, {.min_p = 0.5F}}) {
    const Batch batch = BatchOf(Operation::kSample, logits, parameters);
    EXPECT_EQ(Difference(batch, RunOnGpu(batch, arena), RunOnCpu(batch)), "");
  }
}

TEST_F(Agreement, Filter) { CompareAllSizes(Operation::kFilter); }
TEST_F(Agreement, TopK) { CompareAllSizes(Operation::kTopK); }
TEST_F(Agreement, Verify) { CompareAllSizes(Operation::kVerify); }

}  // namespace
}  // namespace logitd::cases
