#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace logitd::admission {

// What the process holds, without files and shared regions.
int64_t PrivateBytes();

// Hands the heap's free pages back to the system.
void ReturnFreedMemory();

// Watches the memory that the process really holds. Admission cannot: gRPC shows a message only
// once it is whole, and the heap keeps what is freed.
class MemoryGuard {
 public:
  // Up to `bytes` more than the process holds now, freed memory is kept: otherwise each large
  // request would arrive in fresh pages, whose faults cost more than its copy. While it grows past
  // that, freed memory goes back to the system. If that is not enough, `shed` is called, every few
  // milliseconds.
  MemoryGuard(int64_t bytes, std::function<void()> shed);
  MemoryGuard(const MemoryGuard&) = delete;
  MemoryGuard& operator=(const MemoryGuard&) = delete;
  // From here on `shed` is not running, and never will.
  ~MemoryGuard();

 private:
  struct Patrol;
  const std::shared_ptr<Patrol> patrol_;
};

}  // namespace logitd::admission
