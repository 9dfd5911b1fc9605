// A bounded queue in front of a pool of lanes. Knows nothing of how calls arrive.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "kernels/api/backend.h"

namespace logitd::engine {

// A call that has passed Validate, with the memory that it points at.
class Job {
 public:
  virtual ~Job() = default;

  [[nodiscard]] virtual const Call& call() const = 0;

  // Whether nobody waits for the result any more.
  [[nodiscard]] virtual bool IsAbandoned() const = 0;

  // Called exactly once, on any thread. The call's outputs are written if the status is OK.
  virtual void Finish(const absl::Status& status) = 0;
};

struct EngineOptions {
  // How many jobs may wait for a lane.
  size_t max_queue = 0;
  // Called once, on a lane's thread, when a device is lost. From then on every job fails.
  std::function<void(const absl::Status&)> on_lost = [](const absl::Status&) {};
};

class Engine {
 public:
  // Each lane gets a thread.
  Engine(std::vector<std::unique_ptr<Lane>> lanes, EngineOptions options);
  ~Engine();

  // Never blocks. A full queue finishes the job with RESOURCE_EXHAUSTED, and a stopping engine
  // with UNAVAILABLE.
  void Submit(std::unique_ptr<Job> job);

  // Refuses new jobs and returns when all others are finished. Those that have not started by
  // `deadline` fail.
  void Drain(absl::Time deadline);

 private:
  using Queue = std::deque<std::unique_ptr<Job>>;

  void Work(Lane& lane);
  // Null once the engine is stopping and the queue is empty.
  std::unique_ptr<Job> Take();
  void Lose(const absl::Status& cause);
  void FailQueued();

  const EngineOptions options_;
  const std::vector<std::unique_ptr<Lane>> lanes_;
  std::vector<std::thread> threads_;

  // Not absl::Mutex, which ThreadSanitizer cannot follow in a distribution's build of abseil.
  std::mutex mutex_;
  std::condition_variable work_ready_;
  std::condition_variable queue_empty_;
  Queue queue_;
  // Why new jobs are refused; OK while they are not.
  absl::Status refusal_;
  bool lost_ = false;
};

}  // namespace logitd::engine
