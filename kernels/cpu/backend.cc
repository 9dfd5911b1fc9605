#include "kernels/cpu/backend.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <variant>
#include <vector>

#include "kernels/api/array_walk.h"
#include "kernels/cpu/pool.h"
#include "kernels/cpu/worker.h"

namespace logitd::cpu {
namespace {

int UsableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return static_cast<int>(std::thread::hardware_concurrency());
}

class CpuLane final : public Lane {
 public:
  explicit CpuLane(Pool& pool) : pool_(pool) {}

  absl::Status Run(const Call& call) override {
    if (std::visit([this](const auto& operation) { return RunRows(operation); }, call)) {
      return absl::OkStatus();
    }
    return absl::ResourceExhaustedError("out of memory for the CPU's scratch");
  }

 private:
  bool RunRows(const LogitdSampleCall& call) {
    return pool_.Run(worker_, call.logits.rows, call.logits.columns * call.draws,
                     [&](Worker& worker, int64_t row) { worker.Sample(call, row); });
  }

  bool RunRows(const LogitdFilterCall& call) {
    return pool_.Run(worker_, call.logits.rows, 2 * call.logits.columns,
                     [&](Worker& worker, int64_t row) { worker.Filter(call, row); });
  }

  bool RunRows(const LogitdTopKCall& call) {
    const int64_t rows = call.scores.rows;
    const bool has_repeats = call.repeats.data != nullptr;
    if (has_repeats) {
      origins_.clear();
      for (int64_t sequence = 0; sequence < call.sequences; ++sequence) {
        const int64_t repeats =
            std::clamp<int64_t>(rules::At(call.repeats, sequence), 0, rows - std::ssize(origins_));
        origins_.insert(origins_.end(), repeats, sequence);
      }
      origins_.resize(rows, -1);
    }
    return pool_.Run(worker_, rows, call.scores.columns + 64 * call.width,
                     [&](Worker& worker, int64_t row) {
                       worker.TopK(call, row, has_repeats ? origins_[row] : row);
                     });
  }

  bool RunRows(const LogitdVerifyCall& call) {
    origins_.clear();
    for (int64_t chain = 0, drafts = 0; chain < call.chains; ++chain) {
      origins_.push_back(drafts);
      drafts += rules::SpanFor(call.draft_ids, chain).length;
    }
    return pool_.Run(
        worker_, call.chains, call.logits.columns * SlotsPerChain(call),
        [&](Worker& worker, int64_t chain) { worker.Verify(call, chain, origins_[chain]); });
  }

  Pool& pool_;
  Worker worker_;
  std::vector<int64_t>
      origins_;  // Each row's sequence in TopK; each chain's first draft in Verify.
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads) : pool_(threads - 1) {}

  [[nodiscard]] DeviceInfo Info() const override {
    return {.backend = "cpu",
            .name = BestInstructionSet(),
            .memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)};
  }

  absl::StatusOr<std::unique_ptr<Lane>> NewLane() override {
    return std::make_unique<CpuLane>(pool_);
  }

 private:
  Pool pool_;
};

}  // namespace

std::unique_ptr<Backend> NewBackend(int threads) {
  return std::make_unique<CpuBackend>(threads > 0 ? threads : UsableCores());
}

}  // namespace logitd::cpu
