#include "server/engine/engine.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace logitd::engine {

Engine::Engine(std::vector<std::unique_ptr<Lane>> lanes, EngineOptions options)
    : options_(std::move(options)), lanes_(std::move(lanes)) {
  for (const std::unique_ptr<Lane>& lane : lanes_) {
    threads_.emplace_back([this, &lane] { Work(*lane); });
  }
}

Engine::~Engine() { Drain(absl::UnixEpoch()); }

void Engine::Submit(std::unique_ptr<Job> job) {
  std::unique_lock lock(mutex_);
  absl::Status status = refusal_;
  if (status.ok() && queue_.size() >= options_.max_queue) {
    status = absl::ResourceExhaustedError(
        absl::StrCat("the server is overloaded: ", queue_.size(), " calls are waiting"));
  }
  if (!status.ok()) {
    lock.unlock();
    job->Finish(status);
    return;
  }
  queue_.push_back(std::move(job));
  lock.unlock();
  work_ready_.notify_one();
}

void Engine::Drain(absl::Time deadline) {
  {
    std::unique_lock lock(mutex_);
    refusal_.Update(absl::UnavailableError("the server is shutting down"));
    work_ready_.notify_all();
    queue_empty_.wait_until(lock, absl::ToChronoTime(deadline), [this] { return queue_.empty(); });
  }
  FailQueued();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

void Engine::Work(Lane& lane) {
  while (const std::unique_ptr<Job> job = Take()) {
    const absl::Status status =
        job->IsAbandoned() ? absl::CancelledError("the caller is gone") : lane.Run(job->call());
    if (absl::IsInternal(status)) Lose(status);
    job->Finish(status);
  }
}

std::unique_ptr<Job> Engine::Take() {
  std::unique_lock lock(mutex_);
  work_ready_.wait(lock, [this] { return !queue_.empty() || !refusal_.ok(); });
  if (queue_.empty() || lost_) return nullptr;
  std::unique_ptr<Job> job = std::move(queue_.front());
  queue_.pop_front();
  if (queue_.empty()) queue_empty_.notify_all();
  return job;
}

// The calls that were only waiting get UNAVAILABLE, so that clients retry them elsewhere. The one
// that ran keeps INTERNAL: if it was the cause, a retry would take the next replica down too.
void Engine::Lose(const absl::Status& cause) {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(lost_, true)) return;
    refusal_ = absl::UnavailableError(absl::StrCat("a device is lost: ", cause.message()));
  }
  work_ready_.notify_all();
  options_.on_lost(cause);
  FailQueued();
}

void Engine::FailQueued() {
  std::unique_lock lock(mutex_);
  const Queue jobs = std::exchange(queue_, {});
  const absl::Status status = refusal_;
  lock.unlock();
  queue_empty_.notify_all();
  for (const std::unique_ptr<Job>& job : jobs) job->Finish(status);
}

}  // namespace logitd::engine
