// Which lane runs a job, and with which others. The lanes are the CPU's, posing as GPUs.
#include <gtest/gtest.h>

#include <deque>
#include <future>
#include <memory>
#include <thread>
#include <vector>

#include "kernels/api/array_walk.h"
#include "kernels/api/validate.h"
#include "server/engine/engine.h"
#include "tests/cases/packed.h"
#include "tests/cases/random_batch.h"
#include "tests/server/support/fake_backend.h"

namespace logitd::engine {
namespace {

class PosingLane final : public Lane {
 public:
  PosingLane(int gpu, std::unique_ptr<Lane> lane) : gpu_(gpu), lane_(std::move(lane)) {}

  absl::Status Run(const Call& call) override {
    const absl::Status valid = Validate(call, Memory::kHost);
    return valid.ok() ? lane_->Run(call) : valid;
  }
  [[nodiscard]] int gpu() const override { return gpu_; }

 private:
  int gpu_;
  std::unique_ptr<Lane> lane_;
};

class CallJob final : public Job {
 public:
  CallJob(const Call& call, int gpu) : call_(call), gpu_(gpu) {
    const LogitdMatrix& logits = LogitsOf(call_);
    const int64_t elements = (logits.rows - 1) * logits.row_stride + logits.columns;
    chunk_ = {logits.data, static_cast<size_t>(elements) * (logits.dtype == LOGITD_F32 ? 4 : 2)};
  }

  std::future<absl::Status> result() { return result_.get_future(); }
  [[nodiscard]] const Call& call() const override { return call_; }
  [[nodiscard]] std::span<const Chunk> logits() const override { return {&chunk_, 1}; }
  [[nodiscard]] int gpu() const override { return gpu_; }
  [[nodiscard]] bool IsAbandoned() const override { return false; }
  void Finish(const absl::Status& status) override { result_.set_value(status); }

 private:
  Call call_;
  int gpu_;
  Chunk chunk_;
  std::promise<absl::Status> result_;
};

std::string OutputBytes(const Call& call) {
  std::string bytes;
  ForEachArray(
      std::get<LogitdSampleCall>(call), [&](const Array& array, const void* data, int64_t) {
        if (array.is_output)
          bytes.append(static_cast<const char*>(data), array.columns * array.element_bytes);
      });
  return bytes;
}

class SchedulingTest : public ::testing::Test {
 protected:
  static constexpr int64_t kLargeColumns = 1 << 20;

  ~SchedulingTest() override { gate_.Release(); }

  // A lane for each of `gpus`. Only those of GPU 0 pass the gate.
  void Start(const std::vector<int>& gpus) {
    std::vector<std::unique_ptr<Lane>> lanes;
    lanes.reserve(gpus.size());
    for (const int gpu : gpus) {
      lanes.push_back(std::make_unique<PosingLane>(gpu, *(gpu == 0 ? gated_ : *cpu_).NewLane()));
    }
    engine_ = std::make_unique<Engine>(std::move(lanes), EngineOptions{.max_queue = 4096});
  }

  std::future<absl::Status> Submit(const Call& call, int gpu = -1) {
    auto job = std::make_unique<CallJob>(call, gpu);
    auto result = job->result();
    engine_->Submit(std::move(job));
    return result;
  }

  Call Row(int64_t columns) {
    return LogitdSampleCall{.logits = {zeros_.data(), 1, columns, columns},
                            .tokens = {arena_.Allocate(4)},
                            .statuses = reinterpret_cast<int32_t*>(arena_.Allocate(4))};
  }

  const std::vector<float> zeros_ = std::vector<float>(kLargeColumns);
  cases::Arena arena_;
  testing::Gate gate_;
  testing::FakeBackend gated_{gate_};
  std::unique_ptr<Backend> cpu_ = cpu::NewBackend(1);
  std::unique_ptr<Engine> engine_;
};

TEST_F(SchedulingTest, AnIdleEngineRunsAJobAtOnce) {
  Start({0});
  EXPECT_EQ(Submit(Row(8)).wait_for(std::chrono::seconds(0)), std::future_status::ready);
}

TEST_F(SchedulingTest, WaitingJobsShareLaunchesAndGetTheirOwnResults) {
  constexpr int kJobs = 2000;
  Start({0});
  gate_.Hold();
  Submit(Row(kLargeColumns));
  gate_.AwaitArrivals(1);
  const std::unique_ptr<Lane> alone = *cpu_->NewLane();
  std::deque<cases::Batch> batches;
  std::vector<std::tuple<Call, std::string, std::future<absl::Status>>> jobs;
  for (int i = 0; i < kJobs; ++i) {
    const auto logits = cases::MakeMatrix(cases::RowKind::kFlat, 1 + i % 3, 130, LOGITD_BF16, i);
    const auto& batch = batches.emplace_back(RandomBatch(cases::Operation::kSample, logits, i));
    const Call reference = Pack(batch, arena_);
    ASSERT_EQ(alone->Run(reference), absl::OkStatus());
    const Call call = Pack(batch, arena_);
    jobs.emplace_back(call, OutputBytes(reference), Submit(call));
  }
  gate_.Release();
  for (auto& [call, expected, result] : jobs) {
    EXPECT_EQ(result.get(), absl::OkStatus());
    EXPECT_EQ(OutputBytes(call), expected);
  }
  EXPECT_EQ(engine_->totals().jobs, kJobs + 1);
  EXPECT_LT(engine_->totals().launches, kJobs * 3 / 4);
  engine_.reset();
}

TEST_F(SchedulingTest, SmallJobsPassLargeOnes) {
  Start({0, 0});
  gate_.Hold();
  Submit(Row(kLargeColumns));
  auto waiting = Submit(Row(kLargeColumns));
  auto small = std::async(std::launch::async, [this, row = Row(8)] { return Submit(row).get(); });
  gate_.AwaitArrivals(2);
  EXPECT_EQ(engine_->queue_depth(), 1U);
  gate_.Release();
  EXPECT_EQ(small.get(), absl::OkStatus());
  EXPECT_EQ(waiting.get(), absl::OkStatus());
}

TEST_F(SchedulingTest, BesideAGpuTheCpuTakesOnlyLonePlainRows) {
  Start({0, -1});
  EXPECT_EQ(Submit(Row(8)).get(), absl::OkStatus());
  EXPECT_EQ(gate_.arrivals(), 0);

  constexpr int32_t kToken = 3;
  std::vector<LogitdSampleCall> others(4, std::get<LogitdSampleCall>(Row(8)));
  others[0].logits.columns = others[0].logits.row_stride = kLargeColumns;
  others[1].shaping.output_ids = {.given = true, .ids = {&kToken}, .size = 1, .max_length = 1};
  others[2].details = {.entropy = {.value = 1},
                       .entropies = reinterpret_cast<float*>(arena_.Allocate(4))};
  others[3].logits.rows = 2;
  others[3].tokens.data = arena_.Allocate(8);
  others[3].statuses = reinterpret_cast<int32_t*>(arena_.Allocate(8));
  for (const LogitdSampleCall& call : others) EXPECT_EQ(Submit(call).get(), absl::OkStatus());
  EXPECT_EQ(gate_.arrivals(), 4);
  EXPECT_EQ(engine_->totals().spared_gpu, 1);
}

TEST_F(SchedulingTest, LogitsOnAGpuWaitForThatGpu) {
  Start({0, 1});
  gate_.Hold();
  Submit(Row(kLargeColumns), 0);
  auto bound = Submit(Row(8), 0);
  EXPECT_EQ(Submit(Row(8)).get(), absl::OkStatus());
  EXPECT_EQ(Submit(Row(8), 1).get(), absl::OkStatus());
  EXPECT_EQ(engine_->queue_depth(), 1U);
  gate_.Release();
  EXPECT_EQ(bound.get(), absl::OkStatus());
}

}  // namespace
}  // namespace logitd::engine
