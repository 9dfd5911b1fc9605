#include "tests/cases/run.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "kernels/api/validate.h"
#include "kernels/cpu/backend.h"
#include "tests/cases/packed.h"

namespace logitd::cases {

void Require(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << '\n';
  std::abort();
}

Outputs RunOnCpu(const Batch& batch, int threads) {
  Arena arena;
  const Call call = Pack(batch, arena);
  Require(Validate(call, Memory::kHost));
  Require((*cpu::NewBackend(threads)->NewLane())->Run(call));
  return Unpack(call, arena);
}

void ParallelFor(int64_t count, const std::function<void(int64_t)>& job) {
  std::atomic<int64_t> next = 0;
  const int64_t cores = std::clamp(std::thread::hardware_concurrency(), 1U, 16U);
  std::vector<std::jthread> threads(std::min(count, cores));
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int64_t i = next++; i < count; i = next++) job(i);
    });
  }
}

}  // namespace logitd::cases
