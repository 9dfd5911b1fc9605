#include "server/admission/watchdog.h"

#include <utility>

namespace logitd::admission {

Watchdog::Watchdog(absl::Duration timeout) : timeout_(timeout), thread_([this] { Patrol(); }) {}

Watchdog::~Watchdog() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

Watchdog::Watch Watchdog::Start(std::function<void()> alarm) {
  if (timeout_ == absl::InfiniteDuration()) return nullptr;
  const std::lock_guard lock(mutex_);
  const auto position = watched_.insert(
      watched_.end(), {Clock::now() + absl::ToChronoNanoseconds(timeout_), std::move(alarm)});
  if (std::exchange(asleep_, false)) changed_.notify_one();
  return {&*position, {this, position}};
}

void Watchdog::Unwatch::operator()(Entry* entry) const {
  const std::lock_guard lock(watchdog->mutex_);
  (entry->alarm ? watchdog->watched_ : watchdog->raised_).erase(position);
}

void Watchdog::Patrol() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (watched_.empty()) {
      asleep_ = true;
      changed_.wait(lock);
      // The watch that woke this may be over. Sleeping again would cost every short one a wake-up.
      if (watched_.empty() && !stopping_) {
        changed_.wait_for(lock, absl::ToChronoNanoseconds(timeout_));
      }
    } else if (const auto deadline = watched_.front().deadline; Clock::now() < deadline) {
      changed_.wait_until(lock, deadline);
    } else {
      raised_.splice(raised_.begin(), watched_, watched_.begin());
      std::exchange(raised_.front().alarm, nullptr)();
    }
  }
}

}  // namespace logitd::admission
