#include "server/admission/memory_guard.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <utility>

namespace logitd::admission {
namespace {

constexpr std::chrono::milliseconds kWhileGrowing(4);
constexpr std::chrono::milliseconds kOtherwise(100);

// Without files and shared regions.
int64_t PrivateBytes() {
  int64_t mapped = 0;
  int64_t resident = 0;
  int64_t shared = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> shared;
  return (resident - shared) * sysconf(_SC_PAGESIZE);
}

}  // namespace

MemoryGuard::MemoryGuard(int64_t bytes, std::function<void()> shed)
    : mark_(PrivateBytes() + bytes),
      shed_(std::move(shed)),
      thread_([this](const std::stop_token& stop) { Patrol(stop); }) {}

void MemoryGuard::Patrol(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  auto period = kOtherwise;
  // Only growth counts, so memory that cannot be freed never turns every caller away for good.
  for (int64_t last = 0; !stop.stop_requested();) {
    int64_t bytes = PrivateBytes();
    const bool grows = bytes > last;
    if (grows && bytes > mark_) {
      malloc_trim(0);
      bytes = PrivateBytes();
      if (bytes > mark_) shed_();
    }
    last = bytes;
    period = grows ? kWhileGrowing : std::min(period + period / 4, kOtherwise);
    sleep_.wait_for(lock, stop, period, [] { return false; });
  }
}

}  // namespace logitd::admission
