// What the CPU back end promises beyond its results, which the conformance suite checks.
#include <gtest/gtest.h>

#include <algorithm>
#include <cfenv>
#include <cstdlib>
#include <new>
#include <thread>
#include <vector>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

#include "kernels/cpu/backend.h"
#include "tests/cases/packed.h"
#include "tests/cases/random.h"
#include "tests/cases/random_batch.h"
#include "tests/cases/rows.h"

namespace {
thread_local int64_t allocations = 0;
}  // namespace

// Not inlined, or the compiler would see free() paired with new.
[[gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace logitd {
namespace {

using cases::Batch;
using cases::Operation;

Operation AnyOperation(uint64_t seed) { return static_cast<Operation>(seed % 4); }

cases::Outputs RunOn(Lane& lane, const Batch& batch) {
  cases::Arena arena;
  const Call call = cases::Pack(batch, arena);
  EXPECT_EQ(lane.Run(call), absl::OkStatus());
  return cases::Unpack(call, arena);
}

class Cpu : public testing::Test {
 protected:
  std::unique_ptr<Backend> backend_ = cpu::NewBackend(1);
  std::unique_ptr<Lane> lane_ = *backend_->NewLane();
};

TEST_F(Cpu, RunsCallsWithoutRows) {
  for (const Call& call : {Call(LogitdSampleCall()), Call(LogitdFilterCall()),
                           Call(LogitdTopKCall()), Call(LogitdVerifyCall())}) {
    EXPECT_EQ(lane_->Run(call), absl::OkStatus());
  }
}

TEST_F(Cpu, LanesThatShareThreadsGiveTheResultsOfOneThread) {
  std::vector<Batch> batches;
  std::vector<cases::Outputs> expected;
  for (uint64_t seed = 0; seed < 8; ++seed) {
    batches.push_back(cases::RandomBatch(AnyOperation(seed), 256, 500, seed));
    expected.push_back(RunOn(*lane_, batches.back()));
  }
  const auto shared = cpu::NewBackend(4);
  std::vector<std::jthread> callers(3);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      const auto lane = *shared->NewLane();
      for (size_t i = 0; i < batches.size(); ++i) {
        EXPECT_EQ(cases::Difference(batches[i], expected[i], RunOn(*lane, batches[i])), "");
      }
    });
  }
}

// Asking for the kept set forces the exact cut, which top-p alone otherwise avoids.
TEST_F(Cpu, TopPDrawsTheSameTokensWithAndWithoutItsCut) {
  for (uint64_t seed = 0; seed < 4 * cases::kRowKinds; ++seed) {
    cases::Random random(seed);
    const auto kind = static_cast<cases::RowKind>(seed % cases::kRowKinds);
    const std::vector<float> row = cases::MakeRow(kind, 1 + random.AnySize(5000), seed);
    Batch batch = cases::BatchOf(Operation::kSample, cases::Matrix::Repeat(row, 1000));
    for (cases::Parameters& parameters : batch.rows) {
      parameters = {.temperature = random.OneOf({1e-30F, 0.3F, 1.0F, 4.0F, 1e30F}),
                    .top_p = random.OneOf({0.0F, 0.999999F, random.Unit(), random.Unit()}),
                    .min_p = random.OneOf({0.0F, 0.0F, 0.01F}),
                    .order = random.Below(4)};
    }
    const cases::Outputs lazy = RunOn(*lane_, batch);
    for (cases::Parameters& parameters : batch.rows) parameters.kept_cap = 0;
    ASSERT_EQ(lazy.tokens.all, RunOn(*lane_, batch).tokens.all) << "seed " << seed;
  }
}

TEST_F(Cpu, DoesNotAllocateOnceWarm) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    cases::Arena arena;
    Batch batch = cases::RandomBatch(AnyOperation(seed), 8, 3000, seed);
    batch.in_place = false;
    const Call call = cases::Pack(batch, arena);
    ASSERT_EQ(lane_->Run(call), absl::OkStatus());
    const int64_t before = allocations;
    ASSERT_TRUE(lane_->Run(call).ok());
    EXPECT_EQ(allocations, before) << "seed " << seed;
  }
}

TEST_F(Cpu, IgnoresAndKeepsTheCallersFloatingPointMode) {
  const cases::Matrix logits =
      cases::MakeMatrix(cases::RowKind::kSubnormal, 32, 200, LOGITD_F32, 1);
  const Batch batch = cases::BatchOf(Operation::kSample, logits,
                                     {.temperature = 1e-42F, .top_k = 20, .logprobs = 5});
  const cases::Outputs expected = RunOn(*lane_, batch);
  cases::Arena arena;
  const Call call = cases::Pack(batch, arena);
  std::thread([&] {
    std::fesetround(FE_UPWARD);
#ifdef __x86_64__
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
#endif
    EXPECT_EQ(lane_->Run(call), absl::OkStatus());
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
  }).join();
  EXPECT_EQ(cases::Difference(batch, expected, cases::Unpack(call, arena)), "");
}

// A race on purpose, so not for ThreadSanitizer.
TEST_F(Cpu, StaysInRangeWhileTheLogitsAreRewritten) {
  constexpr int64_t kColumns = 9000;
  for (uint64_t seed = 0; seed < 24; ++seed) {
    const cases::Matrix logits =
        cases::MakeMatrix(cases::RowKind::kFlat, 4, kColumns, LOGITD_F32, seed);
    Batch batch = cases::RandomBatch(AnyOperation(seed), logits, seed);
    batch.failed_token = batch.fill = -1;
    const std::jthread scribbler([&](const std::stop_token& stop) {
      cases::Random random(seed);
      while (!stop.stop_requested()) {
        const int64_t row = random.Below(logits.rows);
        const float value = random.OneOf({cases::kNan, cases::kInf, -cases::kInf, 0.0F, 9.0F});
        logits.SetRow(row, std::vector(kColumns, value));
        logits.SetRow(row, cases::MakeRow(cases::RowKind::kUniform, kColumns, random.Bits()));
      }
    });
    for (int repeat = 0; repeat < 30; ++repeat) {
      const cases::Outputs outputs = RunOn(*lane_, batch);
      for (const auto* ids :
           {&outputs.tokens, &outputs.top_ids, &outputs.kept_ids, &outputs.indices}) {
        ASSERT_TRUE(
            std::ranges::all_of(ids->all, [](int64_t id) { return id >= -1 && id < kColumns; }));
      }
    }
  }
}

}  // namespace
}  // namespace logitd
