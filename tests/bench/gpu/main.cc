// Times the CUDA kernels beside their floor, and checks their answers against the CPU's.
#include <algorithm>
#include <fstream>
#include <iostream>
#include <map>
#include <random>
#include <set>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "kernels/cuda/backend.h"
#include "tests/bench/gpu/report.h"
#include "tests/bench/gpu/timer.h"
#include "tests/bench/inputs/modes.h"
#include "tests/cases/random.h"
#include "tests/cases/rows.h"

using Names = std::vector<std::string>;

ABSL_FLAG(Names, modes, {},
          "Default: all of greedy, temperature, k_p, p, min_p, k1000, mixed, logprobs, entropy, "
          "kept_set, n8, bias, history, filter, filter_p, filter_mask, top_k, top_k_unsorted, "
          "verify and verify_probs");
ABSL_FLAG(Names, kinds, Names({"zipf", "flat"}),
          "Kinds of row: real, zipf, flat, masked, equal, ascending, or another RowKind");
ABSL_FLAG(Names, dtypes, Names({"bf16"}), "Any of f32, f16 and bf16");
ABSL_FLAG(Names, rows, Names({"1", "8", "64", "256", "1024"}), "Batch sizes");
ABSL_FLAG(Names, vocabularies, Names({"128256"}), "Row widths, each run with every batch size");
ABSL_FLAG(Names, sizes, {}, "Further sizes, such as 53x4229");
ABSL_FLAG(int, random_sizes, 0, "How many further sizes to draw at random");
ABSL_FLAG(uint64_t, seed, 0, "For the random sizes; 0 picks one");
ABSL_FLAG(std::string, real_logits, "", "A .npy file with the rows of the kind \"real\"");
ABSL_FLAG(std::string, json, "", "A file for the results");

namespace logitd::bench {
namespace {

using cases::Operation;

constexpr int kMostInputs = 16;
constexpr int64_t kCheckedRows = 32;

struct Plan {
  std::vector<Mode> modes;
  std::vector<LogitdDtype> dtypes;
  std::map<int64_t, std::set<int64_t>> rows_by_vocabulary;
  cases::Matrix real;
  uint64_t seed = 0;
};

absl::Status Unknown(const std::string& what, const std::string& name) {
  return absl::InvalidArgumentError("\"" + name + "\" is not a " + what + "; see --helpfull");
}

absl::Status AddSizes(Plan& plan) {
  Names sizes = absl::GetFlag(FLAGS_sizes);
  for (const std::string& vocabulary : absl::GetFlag(FLAGS_vocabularies)) {
    for (const std::string& rows : absl::GetFlag(FLAGS_rows)) {
      sizes.push_back(absl::StrCat(rows, "x", vocabulary));
    }
  }
  for (const std::string& size : sizes) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(size, absl::MaxSplits('x', 1));
    int64_t rows = 0;
    int64_t columns = 0;
    if (!absl::SimpleAtoi(parts.first, &rows) || !absl::SimpleAtoi(parts.second, &columns) ||
        rows < 1 || rows > LOGITD_MAX_ROWS || columns < 1 || columns > LOGITD_MAX_COLUMNS) {
      return Unknown("size within the limits", size);
    }
    plan.rows_by_vocabulary[columns].insert(rows);
  }
  plan.seed = absl::GetFlag(FLAGS_seed) != 0 ? absl::GetFlag(FLAGS_seed) : std::random_device()();
  cases::Random random(plan.seed);
  for (int i = 0; i < absl::GetFlag(FLAGS_random_sizes); ++i) {
    const int64_t columns = random.Between(32'000, 262'144);
    plan.rows_by_vocabulary[columns].insert(random.AnySize(1024));
  }
  return absl::OkStatus();
}

absl::StatusOr<Plan> PlanFromFlags() {
  Plan plan;
  for (const std::string& name : absl::GetFlag(FLAGS_modes)) {
    const auto mode = std::ranges::find(Modes(), name, &Mode::name);
    if (mode == Modes().end()) return Unknown("mode", name);
    plan.modes.push_back(*mode);
  }
  if (plan.modes.empty()) plan.modes = Modes();
  for (const std::string& name : absl::GetFlag(FLAGS_dtypes)) {
    const auto* dtype =
        std::ranges::find(cases::kDtypes, name, [](LogitdDtype d) { return cases::NameOf(d); });
    if (dtype == std::end(cases::kDtypes)) return Unknown("dtype", name);
    plan.dtypes.push_back(*dtype);
  }
  for (const std::string& kind : absl::GetFlag(FLAGS_kinds)) {
    if (kind == "real") {
      auto real = ReadRealLogits(absl::GetFlag(FLAGS_real_logits));
      if (!real.ok()) return real.status();
      plan.real = *real;
    } else if (kind != "masked" && !cases::RowKindNamed(kind)) {
      return Unknown("kind of row", kind);
    }
  }
  if (absl::Status status = AddSizes(plan); !status.ok()) return status;
  return plan;
}

int InputsFor(int64_t rows) {
  return static_cast<int>(std::clamp<int64_t>(1024 / rows, 4, kMostInputs));
}

class Benchmark {
 public:
  explicit Benchmark(const Plan& plan) : plan_(plan) {}

  void Run(const std::string& kind, int64_t vocabulary, const std::set<int64_t>& batch_sizes) {
    const Pool pool(kind, vocabulary, plan_.real);
    const int64_t device_rows = std::max<int64_t>(1024, 4 * *batch_sizes.rbegin());
    const bool with_probs = std::ranges::count(plan_.modes, Mode::Extra::kDraftProbs, &Mode::extra);
    for (const LogitdDtype dtype : plan_.dtypes) {
      input_memory_.Reset();
      host_ = {pool.Logits(dtype), with_probs ? pool.DraftProbs() : cases::Matrix{}};
      device_.logits = input_memory_.Tile(host_.logits, device_rows);
      if (with_probs) device_.draft_probs = input_memory_.Tile(host_.draft_probs, device_rows);
      std::cout << kind << ' ' << cases::NameOf(dtype) << ' ' << vocabulary << '\n';
      for (const Mode& mode : plan_.modes) {
        if (mode.operation == Operation::kTopK && !pool.masks.empty()) continue;
        std::vector<Cell> line;
        for (const int64_t rows : batch_sizes) {
          line.push_back(Measure(mode, pool, rows));
          line.back().kind = kind;
        }
        std::cout << TableLine(line) << std::flush;
        cells_.insert(cells_.end(), line.begin(), line.end());
      }
    }
  }

  [[nodiscard]] const std::vector<Cell>& cells() const { return cells_; }

 private:
  Cell Measure(const Mode& mode, const Pool& pool, int64_t rows) {
    if (mode.operation == Operation::kVerify) rows = std::max(rows - rows % kChainRows, kChainRows);
    const int inputs = InputsFor(rows);
    std::vector<cases::DeviceCall> calls(inputs);
    cases::ParallelFor(inputs, [&](int64_t i) {
      arenas_[i].Reset();
      calls[i] = cases::DeviceCall(MakeBatch(mode, pool, device_, i * rows, rows), arenas_[i]);
    });
    Cell cell{.mode = mode.name,
              .dtype = std::string(cases::NameOf(device_.logits.dtype)),
              .vocabulary = device_.logits.columns,
              .rows = rows,
              .scratch_bytes = calls[0].scratch_bytes};
    cell.microseconds =
        timer_.Time(inputs, [&](int i, cudaStream_t stream) { calls[i].Launch(stream); });

    // The floor reads the logits, masks and lists. Of draft probabilities, a call needs few rows.
    cases::DeviceArena& arena = arenas_[0];
    cell.floor_microseconds =
        timer_.Floor(inputs, device_.logits.Slice(0, rows).Bytes() + arena.input_bytes(),
                     arena.allocated_bytes() - arena.input_bytes() - cell.scratch_bytes);

    const cases::Batch part = MakeBatch(mode, pool, host_, 0, std::min(rows, kCheckedRows));
    cell.difference =
        Difference(part, Unpack(calls[0].call, arena, std::ssize(part.rows)), RunOnCpu(part, 4));
    return cell;
  }

  const Plan& plan_;
  Timer timer_;
  cases::DeviceArena input_memory_;
  cases::DeviceArena arenas_[kMostInputs];
  Inputs host_;
  Inputs device_;
  std::vector<Cell> cells_;
};

absl::Status Run() {
  const absl::StatusOr<Plan> plan = PlanFromFlags();
  if (!plan.ok()) return plan.status();
  const auto backend = cuda::NewBackend(0);
  if (!backend.ok()) return backend.status();
  const std::string device = (*backend)->Info().name;
  std::cout << device << "; rows: microseconds a call/floor; seed " << plan->seed << '\n';

  Benchmark benchmark(*plan);
  for (const std::string& kind : absl::GetFlag(FLAGS_kinds)) {
    for (const auto& [vocabulary, batch_sizes] : plan->rows_by_vocabulary) {
      benchmark.Run(kind, kind == "real" ? std::min(vocabulary, plan->real.columns) : vocabulary,
                    batch_sizes);
    }
  }
  const std::vector<Cell>& cells = benchmark.cells();
  std::cout << Summary(cells);
  if (const std::string path = absl::GetFlag(FLAGS_json); !path.empty()) {
    if (!(std::ofstream(path) << Json(device, plan->seed, cells) << std::flush)) {
      return absl::InvalidArgumentError("cannot write " + path);
    }
  }
  const bool right = std::ranges::all_of(cells, &std::string::empty, &Cell::difference);
  return right ? absl::OkStatus() : absl::InternalError("some answers are wrong");
}

}  // namespace
}  // namespace logitd::bench

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("Times logitd's CUDA kernels beside a bare read and write.");
  absl::ParseCommandLine(argc, argv);
  const absl::Status status = logitd::bench::Run();
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
