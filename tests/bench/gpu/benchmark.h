#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tests/bench/gpu/report.h"
#include "tests/bench/gpu/timer.h"
#include "tests/bench/inputs/modes.h"

namespace logitd::bench {

absl::StatusOr<Mode> ModeNamed(const std::string& name);
absl::StatusOr<LogitdDtype> DtypeNamed(const std::string& name);
absl::Status CheckKind(const std::string& kind);
absl::Status CheckSize(int64_t rows, int64_t columns);

// One of the calls that a cell times. The batch's matrices are on the device.
struct TimedCall {
  cases::Batch batch;
  cases::DeviceCall placed;
};

// Times the CUDA kernels beside their floor, and checks their answers against the CPU's.
class Benchmark {
 public:
  // `real` holds the rows of the kind "real", which are never wider than it.
  explicit Benchmark(cases::Matrix real) : real_(std::move(real)) {}

  // Puts logits on the device for batches of up to `most_rows`, and returns their width.
  int64_t Load(const std::string& kind, LogitdDtype dtype, int64_t vocabulary, int64_t most_rows);

  // Nothing if the mode does not apply to the loaded rows.
  std::optional<Cell> Measure(const Mode& mode, int64_t rows);

  // Of the last cell. Their logits lie one after another.
  [[nodiscard]] const std::vector<TimedCall>& calls() const { return calls_; }
  Timer& timer() { return timer_; }

 private:
  static constexpr int kMostInputs = 16;

  cases::Matrix real_;
  std::string kind_;
  std::optional<Pool> pool_;
  Timer timer_;
  cases::DeviceArena input_memory_;
  cases::DeviceArena arenas_[kMostInputs];
  Inputs host_;
  Inputs device_;
  std::vector<TimedCall> calls_;
};

}  // namespace logitd::bench
