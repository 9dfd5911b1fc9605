#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>

namespace logitd::admission {

// Watches the memory that the process really holds. Admission cannot: gRPC shows a message only
// once it is whole, and each of malloc's arenas keeps its own peak.
class MemoryGuard {
 public:
  // While the process grows past `bytes` more than it holds now, freed memory is handed back to the
  // system. If that is not enough, `shed` is called, every few milliseconds.
  MemoryGuard(int64_t bytes, std::function<void()> shed);

 private:
  void Patrol(const std::stop_token& stop);

  const int64_t mark_;
  const std::function<void()> shed_;
  std::mutex mutex_;
  std::condition_variable_any sleep_;
  std::jthread thread_;
};

}  // namespace logitd::admission
