// A bounded queue in front of a pool of lanes. Knows nothing of how calls arrive.
//
// A job goes straight to an idle lane, so none is delayed to fill a batch. Small jobs that had to
// wait anyway share a launch, and the first lane of each device is theirs alone. Beside GPUs, the
// CPU's lanes take only what they finish sooner than a GPU would, and only while they are idle.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "kernels/api/backend.h"
#include "server/admission/watchdog.h"
#include "server/engine/fusion.h"

namespace logitd::engine {

// A call that has passed Validate, with the memory that it points at.
class Job {
 public:
  virtual ~Job() = default;

  [[nodiscard]] virtual const Call& call() const = 0;

  // As for Lane::RunFrom.
  [[nodiscard]] virtual std::span<const Chunk> logits() const { return {}; }
  [[nodiscard]] virtual Chunk region() const { return {}; }

  // The GPU that holds any of the inputs, and so must run the job; -1 for any device.
  [[nodiscard]] virtual int gpu() const { return -1; }

  // Whether nobody waits for the result any more.
  [[nodiscard]] virtual bool IsAbandoned() const = 0;

  // Called exactly once, on any thread. The call's outputs are written if the status is OK.
  virtual void Finish(const absl::Status& status) = 0;
};

// One launch.
struct RunReport {
  int jobs = 0;
  bool spared_gpu = false;
  std::span<const absl::Duration> queued;  // For each job.
  absl::Duration copy;
  absl::Duration kernel;
};

// Sums over the jobs that have run.
struct Totals {
  int64_t jobs = 0;
  int64_t launches = 0;
  int64_t spared_gpu = 0;  // Jobs that the CPU took from the GPUs.
  absl::Duration queued;
  absl::Duration copy;
  absl::Duration kernel;
};

struct EngineOptions {
  // How many jobs may wait for a lane.
  size_t max_queue = 0;
  // A launch that takes longer loses the devices. Its own jobs finish only if it ever ends.
  absl::Duration launch_timeout = absl::InfiniteDuration();
  // Called once, on any thread, when a device is lost. From then on every job fails.
  std::function<void(const absl::Status&)> on_lost = [](const absl::Status&) {};
  // Called after each launch, on any thread.
  std::function<void(const RunReport&)> on_run = [](const RunReport&) {};
};

// What the submitting thread would do otherwise.
enum class Submitter { kServesOthers, kWaits };

class Engine {
 public:
  // Each lane gets a thread.
  Engine(std::vector<std::unique_ptr<Lane>> lanes, EngineOptions options);
  ~Engine();

  // Never waits for a lane. A full queue finishes the job with RESOURCE_EXHAUSTED, and a stopping
  // engine with UNAVAILABLE. Waking a thread costs as much as a GPU's small job, so such a job, and
  // any whose submitter waits, runs on the calling thread if a lane is idle.
  void Submit(std::unique_ptr<Job> job, Submitter submitter = Submitter::kServesOthers);

  // Refuses new jobs and returns when all others are finished. Those that have not started by
  // `deadline` fail.
  void Drain(absl::Time deadline);

  [[nodiscard]] size_t queue_depth() const;
  [[nodiscard]] Totals totals() const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    std::unique_ptr<Job> job;
    Clock::time_point submitted;
    bool is_small = false;
    bool is_quick = false;  // On the CPU.
  };

  // A lane, and what belongs to the thread that has made it busy.
  struct Station {
    [[nodiscard]] bool Accepts(const Entry& entry) const;

    std::unique_ptr<Lane> lane;
    bool small_only = false;
    bool quick_only = false;
    std::thread thread;

    // Under the engine's mutex.
    std::condition_variable wake;
    bool busy = false;
    bool handed_over = false;  // To its own thread.

    std::vector<Entry> entries;
    std::vector<absl::Duration> queued;
    std::vector<const LogitdSampleCall*> parts;
    std::vector<Chunk> chunks;
    Fusion fusion;
  };

  void Work(Station& station);
  // Runs and finishes the station's entries.
  void Serve(Station& station);
  absl::Status Launch(Station& station, StageTimes& times);
  // Needs the mutex. Hands the station's thread more entries from the queue, or makes it idle.
  void Refill(Station& station);
  // Gives the devices up: fails the waiting jobs and all later ones.
  void Lose(const absl::Status& cause);
  void FailQueued();

  const EngineOptions options_;
  std::deque<Station> stations_;  // In order of preference.

  // Not absl::Mutex, which ThreadSanitizer cannot follow in a distribution's build of abseil.
  mutable std::mutex mutex_;
  std::condition_variable queue_empty_;
  std::deque<Entry> queue_;
  Totals totals_;
  // Why new jobs are refused; OK while they are not.
  absl::Status refusal_;
  bool lost_ = false;

  admission::Watchdog launches_{options_.launch_timeout};
};

}  // namespace logitd::engine
