// Times the CPU back end, llama.cpp's sampler and one read of the same rows, on one thread.
#include <algorithm>
#include <ctime>
#include <fstream>
#include <functional>
#include <iostream>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "hwy/targets.h"
#include "kernels/api/validate.h"
#include "kernels/cpu/backend.h"
#include "tests/bench/cpu/floor.h"
#include "tests/bench/cpu/llama_peer.h"
#include "tests/bench/inputs/modes.h"
#include "tests/cases/packed.h"
#include "tests/cases/rows.h"
#include "tests/reference/check.h"

using Names = std::vector<std::string>;
ABSL_FLAG(Names, modes, {}, "What to time; by default, every mode");
ABSL_FLAG(
    Names, kinds, Names({"zipf", "flat", "masked", "equal", "ascending"}),
    "Kinds of row; masked is zipf under a mask that allows 0.1%, and real needs --real_logits");
ABSL_FLAG(std::string, real_logits, "", "A file from tests/models/make_real_logits.py");
ABSL_FLAG(Names, dtypes, Names({"f32", "bf16"}), "Any of f32, f16 and bf16");
ABSL_FLAG(Names, vocabularies, Names({"128256"}), "Row widths");
ABSL_FLAG(int, rows, 16, "Distinct rows in a call: a multiple of 4, up to 60");
ABSL_FLAG(double, seconds, 0.05, "How long to repeat each timing, of which the least counts");
ABSL_FLAG(bool, peer, true, "Time llama.cpp too, if the benchmark was built with it");
ABSL_FLAG(std::string, instruction_set, "", "A Highway target such as AVX2; by default the best");
ABSL_FLAG(std::string, json, "", "A file for the results");

namespace logitd::bench {
namespace {

[[noreturn]] void Fail(const std::string& message) {
  std::cerr << message << '\n';
  std::exit(EXIT_FAILURE);
}

// The thread's own time, which other work on the machine does not add to.
double ThreadSeconds() {
  timespec now = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

// Microseconds a row.
double LeastTime(int64_t rows, const std::function<void()>& run) {
  constexpr int kLeastRuns = 3;
  const double deadline = ThreadSeconds() + absl::GetFlag(FLAGS_seconds);
  double least = cases::kInf;
  for (int runs = 0; runs < kLeastRuns || ThreadSeconds() < deadline; ++runs) {
    const double start = ThreadSeconds();
    run();
    least = std::min(least, ThreadSeconds() - start);
  }
  return 1e6 * least / static_cast<double>(rows);
}

Pool PoolFor(const std::string& kind, const std::string& vocabulary) {
  int64_t columns = 0;
  if (!absl::SimpleAtoi(vocabulary, &columns) || columns < 1) Fail("not a width: " + vocabulary);
  if (kind == "real") {
    const auto real = ReadRealLogits(absl::GetFlag(FLAGS_real_logits));
    if (!real.ok()) Fail(real.status().ToString());
    return {kind, std::min(columns, real->columns), *real};
  }
  if (kind != "masked" && !cases::RowKindNamed(kind)) Fail("unknown kind of row: " + kind);
  return {kind, columns, {}};
}

LogitdDtype DtypeNamed(const std::string& name) {
  for (const LogitdDtype dtype : cases::kDtypes) {
    if (cases::NameOf(dtype) == name) return dtype;
  }
  Fail("unknown dtype: " + name);
}

std::vector<Mode> ChosenModes() {
  std::vector<Mode> modes;
  for (const std::string& name : absl::GetFlag(FLAGS_modes)) {
    const auto mode = std::ranges::find(Modes(), name, &Mode::name);
    if (mode == Modes().end()) Fail("unknown mode: " + name);
    modes.push_back(*mode);
  }
  return modes.empty() ? Modes() : modes;
}

// Prints a line of the table, and returns it as JSON.
std::string TimeCell(Lane& lane, const Mode& mode, const std::string& kind, const Pool& pool,
                     const Inputs& inputs) {
  const int64_t rows = absl::GetFlag(FLAGS_rows);
  const cases::Batch batch = MakeBatch(mode, pool, inputs, 0, rows);
  const cases::Matrix& logits = batch.logits;
  cases::Arena arena;
  const Call call = cases::Pack(batch, arena);
  const double ours = LeastTime(rows, [&] {
    absl::Status status = Validate(call, Memory::kHost);
    if (status.ok()) status = lane.Run(call);
    if (!status.ok()) Fail(status.ToString());
  });
  const cases::Batch checked = MakeBatch(mode, pool, inputs, 0, kChainRows);
  const std::string violation =
      reference::Violation(checked, cases::Unpack(call, arena, std::ssize(checked.rows)));
  if (!violation.empty()) Fail("a wrong answer in " + mode.name + ": " + violation);

  [[maybe_unused]] volatile uint64_t sink = 0;
  const double floor = LeastTime(rows, [&] { sink = ReadOnce(logits.data, logits.Bytes()); });
  const std::function<void()> peer = absl::GetFlag(FLAGS_peer) ? LlamaPeer(batch) : nullptr;
  const double theirs = peer ? LeastTime(rows, peer) : 0;

  const std::string dtype(cases::NameOf(logits.dtype));
  absl::PrintF("%-15s %-10s %-5s %7d %9.1f %7.1f %7.2f", mode.name, kind, dtype, logits.columns,
               ours, floor, ours / floor);
  if (peer) absl::PrintF(" %10.1f %8.1f", theirs, theirs / ours);
  std::cout << std::endl;  // NOLINT(performance-avoid-endl): shows progress.
  return absl::StrFormat(
      R"({"mode": "%s", "kind": "%s", "dtype": "%s", "vocabulary": %d, "rows": %d, )"
      R"("logitd_us": %.2f, "read_us": %.2f, "llama_cpp_us": %s})",
      mode.name, kind, dtype, logits.columns, rows, ours, floor,
      peer ? absl::StrFormat("%.2f", theirs) : "null");
}

void SelectInstructionSet(const std::string& name) {
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    if (name == hwy::TargetName(target)) return hwy::SetSupportedTargetsForTest(target);
  }
  if (!name.empty()) Fail("this CPU or build lacks " + name);
}

void Run() {
  const int rows = absl::GetFlag(FLAGS_rows);
  if (rows < 1 || rows > kPoolRows || rows % kChainRows != 0) {
    Fail(absl::StrFormat("--rows must be a multiple of %d, up to %d", kChainRows, kPoolRows));
  }
  const std::vector<Mode> modes = ChosenModes();
  SelectInstructionSet(absl::GetFlag(FLAGS_instruction_set));
  const std::unique_ptr<Backend> backend = cpu::NewBackend(1);
  const std::unique_ptr<Lane> lane = *backend->NewLane();
  absl::PrintF("Microseconds a row, one %s thread\n", backend->Info().name);
  absl::PrintF("%-15s %-10s %-5s %7s %9s %7s %7s %10s %8s\n", "mode", "rows", "dtype", "width",
               "logitd", "read", "x read", "llama.cpp", "speedup");
  std::vector<std::string> cells;
  for (const std::string& vocabulary : absl::GetFlag(FLAGS_vocabularies)) {
    for (const std::string& kind : absl::GetFlag(FLAGS_kinds)) {
      const Pool pool = PoolFor(kind, vocabulary);
      Inputs inputs = {.draft_probs = pool.DraftProbs()};
      for (const std::string& dtype : absl::GetFlag(FLAGS_dtypes)) {
        inputs.logits = pool.Logits(DtypeNamed(dtype));
        for (const Mode& mode : modes) {
          if (mode.operation == cases::Operation::kTopK && !pool.masks.empty()) continue;
          cells.push_back(TimeCell(*lane, mode, kind, pool, inputs));
        }
      }
    }
  }
  const std::string path = absl::GetFlag(FLAGS_json);
  if (path.empty()) return;
  std::ofstream file(path);
  file << absl::StrFormat("{\"instruction_set\": \"%s\", \"cells\": [\n%s\n]}\n",
                          backend->Info().name, absl::StrJoin(cells, ",\n"));
  if (!file.flush()) Fail("cannot write " + path);
}

}  // namespace
}  // namespace logitd::bench

int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  logitd::bench::Run();
}
