#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "absl/time/time.h"

namespace logitd::admission {

// Raises an alarm for whatever outlasts one fixed timeout. It wakes at most once a timeout while
// things end in time, and never when nothing is watched.
class Watchdog {
 private:
  using Clock = std::chrono::steady_clock;
  struct Entry {
    Clock::time_point deadline;
    std::function<void()> alarm;
  };
  struct Unwatch {
    Watchdog* watchdog;
    std::list<Entry>::iterator position;
    void operator()(Entry* entry) const;
  };

 public:
  // Once this is destroyed its alarm is not running, and never will. It must not outlive the
  // watchdog.
  using Watch = std::unique_ptr<Entry, Unwatch>;

  // An infinite timeout watches nothing.
  explicit Watchdog(absl::Duration timeout);
  ~Watchdog();

  // The alarm runs at most once, on the watchdog's thread, and must not start or end a Watch of it.
  [[nodiscard]] Watch Start(std::function<void()> alarm);

 private:
  void Patrol();

  const absl::Duration timeout_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Entry> watched_;  // By deadline.
  std::list<Entry> raised_;
  bool asleep_ = false;  // With no deadline to wake at.
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace logitd::admission
