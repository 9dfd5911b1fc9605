// The GPU benchmark without peers, which needs no Python.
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
#include "tests/bench/gpu/benchmark.h"
#include "tests/cases/random.h"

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

struct Plan {
  std::vector<Mode> modes;
  std::vector<LogitdDtype> dtypes;
  std::map<int64_t, std::set<int64_t>> rows_by_vocabulary;
  cases::Matrix real;
  uint64_t seed = 0;
};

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
    if (!absl::SimpleAtoi(parts.first, &rows) || !absl::SimpleAtoi(parts.second, &columns)) {
      return absl::InvalidArgumentError("\"" + size + "\" is not a size such as 53x4229");
    }
    if (absl::Status status = CheckSize(rows, columns); !status.ok()) return status;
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
    const absl::StatusOr<Mode> mode = ModeNamed(name);
    if (!mode.ok()) return mode.status();
    plan.modes.push_back(*mode);
  }
  if (plan.modes.empty()) plan.modes = Modes();
  for (const std::string& name : absl::GetFlag(FLAGS_dtypes)) {
    const absl::StatusOr<LogitdDtype> dtype = DtypeNamed(name);
    if (!dtype.ok()) return dtype.status();
    plan.dtypes.push_back(*dtype);
  }
  for (const std::string& kind : absl::GetFlag(FLAGS_kinds)) {
    if (absl::Status status = CheckKind(kind); !status.ok()) return status;
    if (kind == "real") {
      auto real = ReadRealLogits(absl::GetFlag(FLAGS_real_logits));
      if (!real.ok()) return real.status();
      plan.real = *real;
    }
  }
  if (absl::Status status = AddSizes(plan); !status.ok()) return status;
  return plan;
}

// Prints a line for each mode, as it goes.
std::vector<Cell> MeasureAll(const Plan& plan) {
  Benchmark benchmark(plan.real);
  std::vector<Cell> cells;
  for (const std::string& kind : absl::GetFlag(FLAGS_kinds)) {
    for (const auto& [vocabulary, batch_sizes] : plan.rows_by_vocabulary) {
      for (const LogitdDtype dtype : plan.dtypes) {
        const int64_t width = benchmark.Load(kind, dtype, vocabulary, *batch_sizes.rbegin());
        std::cout << kind << ' ' << cases::NameOf(dtype) << ' ' << width << '\n';
        for (const Mode& mode : plan.modes) {
          std::vector<Cell> line;
          for (const int64_t rows : batch_sizes) {
            if (auto cell = benchmark.Measure(mode, rows)) line.push_back(*std::move(cell));
          }
          if (!line.empty()) std::cout << TableLine(line) << std::flush;
          cells.insert(cells.end(), line.begin(), line.end());
        }
      }
    }
  }
  return cells;
}

absl::Status Run() {
  const absl::StatusOr<Plan> plan = PlanFromFlags();
  if (!plan.ok()) return plan.status();
  const auto backend = cuda::NewBackend(0);
  if (!backend.ok()) return backend.status();
  const std::string device = (*backend)->Info().name;
  std::cout << device << "; rows: microseconds a call/floor; seed " << plan->seed << '\n';

  const std::vector<Cell> cells = MeasureAll(*plan);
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
