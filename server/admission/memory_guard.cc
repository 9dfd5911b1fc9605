#include "server/admission/memory_guard.h"

#include <unistd.h>

#include <ctime>
#include <fstream>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/time/clock.h"

#ifdef LOGITD_TCMALLOC
#include <gperftools/malloc_extension.h>
#endif

namespace logitd::admission {
namespace {

void KeepFreedMemory() {
#ifdef LOGITD_TCMALLOC  // A sanitizer brings its own heap.
  MallocExtension::instance()->SetMemoryReleaseRate(0);
#endif
}

// A process cannot touch new pages without running. So this waits for its CPU time as well as for
// the clock, and an idle server is not woken.
void AwaitWork() {
  constexpr absl::Duration kPeriod = absl::Milliseconds(4);
  timespec used = {};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  const timespec due = absl::ToTimespec(absl::DurationFromTimespec(used) + kPeriod);
  absl::SleepFor(kPeriod);
  clock_nanosleep(CLOCK_PROCESS_CPUTIME_ID, TIMER_ABSTIME, &due, nullptr);
}

}  // namespace

int64_t PrivateBytes() {
  int64_t mapped = 0;
  int64_t resident = 0;
  int64_t shared = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> shared;
  return (resident - shared) * sysconf(_SC_PAGESIZE);
}

void ReturnFreedMemory() {
#ifdef LOGITD_TCMALLOC
  MallocExtension::instance()->ReleaseFreeMemory();
#endif
}

struct MemoryGuard::Patrol {
  // False once the guard is gone.
  bool Check() {
    const std::lock_guard lock(mutex);
    if (shed == nullptr) return false;
    int64_t bytes = PrivateBytes();
    // Only growth counts, so memory that cannot be freed never turns every caller away for good.
    if (bytes > last && bytes > mark) {
      ReturnFreedMemory();
      bytes = PrivateBytes();
      if (bytes > mark) shed();
    }
    last = bytes;
    return true;
  }

  std::mutex mutex;
  std::function<void()> shed;
  int64_t mark = 0;
  int64_t last = 0;
};

MemoryGuard::MemoryGuard(int64_t bytes, std::function<void()> shed)
    : patrol_(std::make_shared<Patrol>()) {
  KeepFreedMemory();
  patrol_->shed = std::move(shed);
  patrol_->mark = PrivateBytes() + bytes;
  // Never joined, since only work ends its sleep.
  std::thread([patrol = patrol_] {
    while (patrol->Check()) AwaitWork();
  }).detach();
}

MemoryGuard::~MemoryGuard() {
  const std::lock_guard lock(patrol_->mutex);
  patrol_->shed = nullptr;
}

}  // namespace logitd::admission
