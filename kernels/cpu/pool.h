#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/cpu/worker.h"

namespace logitd::cpu {

// Threads that help callers through their rows, and sleep otherwise. A caller works on its own
// rows too, so it never waits for a helper that is busy elsewhere.
class Pool {
 public:
  using Task = absl::FunctionRef<void(Worker& worker, int64_t item)>;

  explicit Pool(int helpers);
  ~Pool();
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  // Runs the task for each item, of about `item_size` scores. False if memory ran out.
  bool Run(Worker& own, int64_t items, int64_t item_size, Task task);

 private:
  struct Job {
    Task task;
    int64_t items;
    int64_t batch;  // Items claimed at a time.
    std::atomic<int64_t> next = 0;
    std::atomic<bool> out_of_memory = false;
    int64_t vacancies = 0;  // Guarded by the mutex, as is `helping`.
    int64_t helping = 0;
  };

  static void Work(Job& job, Worker& worker);
  void Help();

  std::mutex mutex_;
  std::condition_variable job_posted_;
  std::condition_variable helper_left_;
  std::vector<Job*> open_jobs_;
  bool stopping_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace logitd::cpu
