#include "server/engine/engine.h"

#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <memory>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "tests/server/support/fake_backend.h"

namespace logitd::engine {
namespace {

using absl::StatusCode;

// A greedy draw whose result is DATA_LOSS if the token is wrong.
class GreedyJob final : public Job {
 public:
  explicit GreedyJob(bool abandoned)
      : abandoned_(abandoned),
        call_(LogitdSampleCall{.logits = {.data = logits_, .rows = 1, .columns = 3},
                               .shaping = {.top_k = {.value = 1}},
                               .tokens = {.data = &token_},
                               .statuses = &status_}) {}

  std::future<StatusCode> result() { return result_.get_future(); }
  [[nodiscard]] const Call& call() const override { return call_; }
  [[nodiscard]] bool IsAbandoned() const override { return abandoned_; }
  void Finish(const absl::Status& status) override {
    result_.set_value(status.ok() && token_ != 1 ? StatusCode::kDataLoss : status.code());
  }

 private:
  float logits_[3] = {1, 5, 2};
  int32_t token_ = -1;
  int32_t status_ = 0;
  bool abandoned_;
  Call call_;
  std::promise<StatusCode> result_;
};

class EngineTest : public ::testing::Test {
 protected:
  void Start(int lane_count, size_t max_queue) {
    std::vector<std::unique_ptr<Lane>> lanes(lane_count);
    for (auto& lane : lanes) lane = *backend_.NewLane();
    engine_ = std::make_unique<Engine>(
        std::move(lanes), EngineOptions{.max_queue = max_queue,
                                        .on_lost = [this](const absl::Status&) { ++losses_; }});
  }

  std::future<StatusCode> Submit(bool abandoned = false) {
    auto job = std::make_unique<GreedyJob>(abandoned);
    auto result = job->result();
    engine_->Submit(std::move(job));
    return result;
  }

  // Submits a job and waits until a lane holds it.
  std::future<StatusCode> Occupy() {
    gate_.Hold();
    const int arrivals = gate_.arrivals();
    auto result = Submit();
    gate_.AwaitArrivals(arrivals + 1);
    return result;
  }

  testing::Gate gate_;
  testing::FakeBackend backend_{gate_};
  std::atomic<int> losses_ = 0;
  std::unique_ptr<Engine> engine_;
};

TEST_F(EngineTest, RefusesWhenLanesAndQueueAreFullAndThenRecovers) {
  Start(2, 1);
  auto first = Occupy();
  auto second = Occupy();
  auto queued = Submit();
  EXPECT_EQ(Submit().get(), StatusCode::kResourceExhausted);
  gate_.Release();
  for (auto* result : {&first, &second, &queued}) EXPECT_EQ(result->get(), StatusCode::kOk);
  EXPECT_EQ(Submit().get(), StatusCode::kOk);
}

TEST_F(EngineTest, DropsAbandonedJobsUnrun) {
  Start(1, 4);
  EXPECT_EQ(Submit(true).get(), StatusCode::kCancelled);
  EXPECT_EQ(gate_.arrivals(), 0);
}

TEST_F(EngineTest, DrainFinishesAcceptedJobsAndRefusesNewOnes) {
  Start(1, 1);
  auto running = Occupy();
  auto queued = Submit();
  std::thread drain([&] { engine_->Drain(absl::Now() + absl::Minutes(1)); });
  while (Submit().get() != StatusCode::kUnavailable) std::this_thread::yield();
  gate_.Release();
  drain.join();
  EXPECT_EQ(running.get(), StatusCode::kOk);
  EXPECT_EQ(queued.get(), StatusCode::kOk);
}

TEST_F(EngineTest, DrainFailsJobsThatMissTheDeadline) {
  Start(1, 1);
  auto running = Occupy();
  auto queued = Submit();
  std::thread drain([&] { engine_->Drain(absl::Now()); });
  EXPECT_EQ(queued.get(), StatusCode::kUnavailable);
  gate_.Release();
  drain.join();
  EXPECT_EQ(running.get(), StatusCode::kOk);
}

TEST_F(EngineTest, LostDeviceFailsEverythingAndIsReportedOnce) {
  Start(2, 4);
  auto first = Occupy();
  auto second = Occupy();
  auto queued = Submit();
  gate_.Release(testing::LoseDevice);
  EXPECT_EQ(first.get(), StatusCode::kInternal);
  EXPECT_EQ(second.get(), StatusCode::kInternal);
  EXPECT_EQ(queued.get(), StatusCode::kUnavailable);
  EXPECT_EQ(Submit().get(), StatusCode::kUnavailable);
  EXPECT_EQ(losses_, 1);
}

TEST_F(EngineTest, OtherFailuresFailOnlyTheirJob) {
  Start(1, 4);
  gate_.Release([](const Call&) { return absl::ResourceExhaustedError("no device memory"); });
  EXPECT_EQ(Submit().get(), StatusCode::kResourceExhausted);
  gate_.Release();
  EXPECT_EQ(Submit().get(), StatusCode::kOk);
  EXPECT_EQ(losses_, 0);
}

TEST_F(EngineTest, ServesManyThreadsUntilDrained) {
  Start(3, 8);
  std::vector<std::thread> callers(6);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      StatusCode code = StatusCode::kOk;
      while (code == StatusCode::kOk) code = Submit().get();
      EXPECT_EQ(code, StatusCode::kUnavailable);
    });
  }
  gate_.AwaitArrivals(3000);
  engine_->Drain(absl::Now());
  for (std::thread& caller : callers) caller.join();
}

}  // namespace
}  // namespace logitd::engine
