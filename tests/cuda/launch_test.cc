// What launch.h promises beyond the results of one call.
#include <algorithm>
#include <numeric>
#include <thread>

#include "kernels/cuda/launch.h"
#include "tests/cases/random.h"
#include "tests/cases/random_batch.h"
#include "tests/cuda/device.h"
#include "tests/cuda/gpu_test.h"

namespace logitd::cases {
namespace {

using Launches = GpuTest;

constexpr Operation kOperations[] = {Operation::kSample, Operation::kFilter, Operation::kTopK,
                                     Operation::kVerify};

TEST(Scratch, StaysUnderATenthOfALargeBatch) {
  LogitdSampleCall call{.logits = {.rows = 1024, .columns = 128'256, .dtype = LOGITD_BF16}};
  EXPECT_EQ(cuda::ScratchBytes(call), 0);
  call.shaping.output_ids = {.given = true, .max_length = 30'000};
  EXPECT_GT(cuda::ScratchBytes(call), 0);
  EXPECT_LE(cuda::ScratchBytes(call), 1024 * 128'256 * 2 / 10);
}

TEST_F(Launches, ReachRowsPastTwoToThe32Elements) {
  constexpr int64_t kRows = 28'300;
  constexpr int64_t kColumns = 151'936;
  size_t free = 0;
  size_t total = 0;
  Check(cudaMemGetInfo(&free, &total));
  if (free < size_t{10} << 30) GTEST_SKIP() << "needs 10 GiB of GPU memory";

  DeviceArena memory;
  const Matrix logits =
      memory.Tile(Matrix::Of({std::vector<float>(kColumns, 0)}, LOGITD_BF16), kRows);
  const Matrix peaks = Matrix::Of({std::vector<float>(kRows, 64)}, LOGITD_BF16);
  Check(cudaMemcpy2D(logits.data, 2 * (kColumns + 1), peaks.data, 2, 2, kRows,
                     cudaMemcpyHostToDevice));
  Check(cudaDeviceSynchronize());
  Ids diagonal(kRows);
  std::iota(diagonal.begin(), diagonal.end(), 0);

  DeviceArena arena;
  const auto run = [&](Operation operation, const Parameters& parameters) {
    return RunOnGpu(BatchOf(operation, logits, parameters), arena);
  };
  EXPECT_EQ(run(Operation::kSample, {.temperature = 0}).tokens.all, diagonal);
  EXPECT_EQ(run(Operation::kSample, {.repetition_penalty = 1.1F, .output = {3}}).tokens.all,
            diagonal);
  EXPECT_EQ(run(Operation::kTopK, {.top_k = 1}).indices.all, diagonal);
  EXPECT_EQ(run(Operation::kVerify, {}).tokens.all, diagonal);

  Batch filter = BatchOf(Operation::kFilter, logits, {.min_p = 0.5F});
  filter.in_place = true;
  DeviceCall(filter, arena).Launch(arena.stream());
  const Matrix last = Matrix::Blank(1, kColumns, LOGITD_BF16);
  arena.CopyOut(last.data, logits.Address(kRows - 1), last.Bytes());
  std::vector<float> expected(kColumns, -kInf);
  expected[kRows - 1] = 64;
  EXPECT_EQ(last.Row(0), expected);
}

// One sequence of calls with rising offsets, and the tokens of them all.
class Decoding {
 public:
  static constexpr int64_t kSteps = 10'000;

  explicit Decoding(const Batch& batch) : rows_(batch.logits.rows), placed_(batch, arena_) {}

  Ids Run() {
    std::vector<int32_t> tokens(kSteps * rows_);
    const size_t bytes = tokens.size() * sizeof(int32_t);
    auto* output = reinterpret_cast<int32_t*>(arena_.Allocate(bytes));
    auto& call = std::get<LogitdSampleCall>(placed_.call);
    for (int64_t step = 0; step < kSteps; ++step) {
      call.seeding.offset.value = step;
      call.tokens = {output + step * rows_};
      placed_.Launch(arena_.stream());
    }
    arena_.CopyOut(tokens.data(), output, bytes);
    return {tokens.begin(), tokens.end()};
  }

 private:
  int64_t rows_;
  DeviceArena arena_;
  DeviceCall placed_;
};

TEST_F(Launches, OnEightStreamsEqualTheSerialRun) {
  const Matrix logits = MakeMatrix(RowKind::kZipf, 24, 262'144, LOGITD_BF16, 1);
  const std::vector<Parameters> modes = {
      {},
      {.top_k = 50, .top_p = 0.9F},
      {.top_p = 0.9F},
      {.top_k = 20, .repetition_penalty = 1.2F, .output = {0, 1, 2}}};
  std::vector<std::unique_ptr<Decoding>> decodings;
  std::vector<Ids> serial;
  for (const int64_t rows : {1, 1, 2, 3, 5, 8, 24, 1}) {
    Batch batch = BatchOf(Operation::kSample, logits.Slice(0, rows), modes[serial.size() % 4]);
    batch.seed = serial.size();
    serial.push_back(decodings.emplace_back(std::make_unique<Decoding>(batch))->Run());
    batch.offset = Decoding::kSteps - 1;
    EXPECT_EQ(Ids(serial.back().end() - rows, serial.back().end()), RunOnCpu(batch).tokens.all);
  }
  std::vector<std::jthread> threads;
  threads.reserve(decodings.size());
  for (size_t i = 0; i < decodings.size(); ++i) {
    threads.emplace_back([&, i] { EXPECT_TRUE(decodings[i]->Run() == serial[i]) << i; });
  }
}

TEST_F(Launches, InAGraphReadTheOffsetAtEachReplay) {
  Batch batch = BatchOf(Operation::kSample, MakeMatrix(RowKind::kFlat, 6, 50'257, LOGITD_F16, 2),
                        {.top_k = 50, .frequency_penalty = 1, .output = {7}, .logprobs = 2});
  DeviceArena arena;
  DeviceCall placed(batch, arena);
  std::byte* offset = arena.Allocate(sizeof(batch.offset));
  std::get<LogitdSampleCall>(placed.call).seeding.offset = {.rows = {offset, true},
                                                            .indirect = true};
  const Graph graph(arena.stream(), [&] { placed.Launch(arena.stream()); });
  for (batch.offset = 0; batch.offset < 8; ++batch.offset) {
    arena.CopyIn(offset, &batch.offset, sizeof(batch.offset));
    graph.Replay();
    EXPECT_EQ(Difference(batch, Unpack(placed.call, arena), RunOnCpu(batch)), "");
  }
}

TEST_F(Launches, OfEveryOperationCanBeCapturedAndReplayed) {
  for (const Operation operation : kOperations) {
    for (int seed = 0; seed < 8; ++seed) {
      Batch batch = RandomBatch(operation, 7, 20'001, seed);
      batch.in_place = false;
      DeviceArena arena;
      const DeviceCall placed(batch, arena);
      const Graph graph(arena.stream(), [&] { placed.Launch(arena.stream()); });
      graph.Replay();
      graph.Replay();
      EXPECT_EQ(Difference(batch, Unpack(placed.call, arena), RunOnCpu(batch)), "");
    }
  }
}

TEST_F(Launches, EndInBoundsWhileTheLogitsAreRewritten) {
  constexpr int64_t kRows = 40;
  constexpr int64_t kColumns = 50'257;
  constexpr int64_t kPoolRows = 31;
  const Matrix pool = Matrix::Blank(kPoolRows, kColumns, LOGITD_BF16);  // The last stays NaN.
  for (int row = 0; row < kPoolRows - 1; ++row) {
    pool.SetRow(row, row < 2 * kRowKinds
                         ? MakeRow(static_cast<RowKind>(row % kRowKinds), kColumns, row)
                         : std::vector(kColumns, -kInf));
  }
  DeviceArena memory;
  const Matrix source = memory.Tile(pool, kRows + kPoolRows);
  const Matrix logits = memory.Tile(pool, kRows);
  const std::jthread scribbler([&](const std::stop_token& stop) {
    for (int64_t turn = 0; !stop.stop_requested(); ++turn) {
      Check(cudaMemcpyAsync(logits.data, source.Address(turn * 7 % kPoolRows), logits.Bytes(),
                            cudaMemcpyDeviceToDevice, memory.stream()));
      if (turn % 64 == 0) Check(cudaStreamSynchronize(memory.stream()));
    }
  });

  DeviceArena arena;
  for (const Operation operation : kOperations) {
    for (int seed = 0; seed < 60; ++seed) {
      Batch batch = RandomBatch(operation, pool.Slice(0, 1 + seed % 24), seed);
      if (seed % 4 == 0 && operation != Operation::kVerify) {
        // The kernels for batches that ask for one simple thing.
        batch =
            BatchOf(operation, batch.logits, {.top_k = operation == Operation::kTopK ? 2'048 : 0});
        batch.sorted = seed % 8 == 0;
      }
      batch.logits = logits.Slice(seed % 16, batch.logits.rows);
      batch.fill = -1;
      batch.failed_token = -1;
      const Outputs out = RunOnGpu(batch, arena);
      for (const auto* ids : {&out.tokens, &out.top_ids, &out.kept_ids, &out.indices}) {
        ASSERT_TRUE(std::ranges::all_of(ids->all, [&](int64_t id) {
          return id >= -1 && id < batch.Vocabulary();
        })) << Describe(batch, 0);
      }
      for (const int64_t status : out.statuses) {
        ASSERT_TRUE(status >= LOGITD_ROW_OK && status <= LOGITD_ROW_EMPTY) << status;
      }
    }
  }
}

}  // namespace
}  // namespace logitd::cases
