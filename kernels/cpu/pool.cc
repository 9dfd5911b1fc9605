#include "kernels/cpu/pool.h"

#include <algorithm>
#include <new>
#include <system_error>

#include "kernels/api/float_mode.h"

namespace logitd::cpu {
namespace {

// In scores read: what a row costs beside its own, what is worth an atomic claim, and what is
// worth waking a thread for.
constexpr int64_t kRowOverhead = 4096;
constexpr int64_t kBatchSize = 65536;
constexpr int64_t kThreadSize = 262144;

}  // namespace

Pool::Pool(int helpers) {
  try {
    for (int i = 0; i < helpers; ++i) helpers_.emplace_back([this] { Help(); });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // At the process's limit of threads, fewer helpers give the same results.
  }
}

Pool::~Pool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  job_posted_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

bool Pool::Run(Worker& own, int64_t items, int64_t item_size, Task task) {
  const int64_t cost = item_size + kRowOverhead;
  Job job = {.task = task, .items = items, .batch = std::max<int64_t>(kBatchSize / cost, 1)};
  const int64_t wanted =
      std::min({items - 1, items * cost / kThreadSize - 1, std::ssize(helpers_)});
  if (wanted <= 0) {
    job.batch = std::max<int64_t>(items, 1);
    Work(job, own);
    return !job.out_of_memory;
  }

  std::unique_lock lock(mutex_);
  job.vacancies = wanted;
  open_jobs_.push_back(&job);
  lock.unlock();
  for (int64_t i = 0; i < wanted; ++i) job_posted_.notify_one();
  Work(job, own);
  lock.lock();
  std::erase(open_jobs_, &job);
  helper_left_.wait(lock, [&] { return job.helping == 0; });
  return !job.out_of_memory;
}

void Pool::Work(Job& job, Worker& worker) {
  const DefaultFloatMode float_mode;
  try {
    for (int64_t first = 0; (first = job.next.fetch_add(job.batch)) < job.items;) {
      const int64_t end = std::min(first + job.batch, job.items);
      for (int64_t item = first; item < end; ++item) job.task(worker, item);
    }
  } catch (const std::bad_alloc&) {
    job.out_of_memory = true;
  }
}

void Pool::Help() {
  Worker worker;
  std::unique_lock lock(mutex_);
  while (true) {
    job_posted_.wait(lock, [this] { return stopping_ || !open_jobs_.empty(); });
    if (stopping_) return;
    Job& job = *open_jobs_.front();
    if (--job.vacancies == 0) open_jobs_.erase(open_jobs_.begin());
    ++job.helping;
    lock.unlock();
    Work(job, worker);
    lock.lock();
    if (--job.helping == 0) helper_left_.notify_all();
  }
}

}  // namespace logitd::cpu
