// Times the CPU back end, llama.cpp's sampler and the floor on the same rows, on one thread.
// The floor is one read, and for Filter one read and one write.
#include <algorithm>
#include <cstring>
#include <ctime>
#include <fstream>
#include <functional>
#include <iostream>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "hwy/targets.h"
#include "kernels/api/validate.h"
#include "kernels/cpu/backend.h"
#include "kernels/rules/arrays.h"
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
    "Kinds of row. masked is zipf under a mask that allows 0.1%, and real needs --real_logits. "
    "flat@0.1 allows 10% of flat rows, and flat@0.1x500 does so in runs of 500 tokens");
ABSL_FLAG(std::string, real_logits, "", "A file from tests/models/make_real_logits.py");
ABSL_FLAG(Names, dtypes, Names({"f32", "bf16"}), "Any of f32, f16 and bf16");
ABSL_FLAG(Names, vocabularies, Names({"128256"}), "Row widths");
ABSL_FLAG(int, rows, 16, "Distinct rows in a call: a multiple of 4, up to 60");
ABSL_FLAG(double, seconds, 0.05, "How long to repeat each timing");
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

// Microseconds a row, as the first decile of many timings. The least of them is now and then far
// too short, since a virtual machine corrects the thread's clock in jumps.
double TimeOf(int64_t rows, const std::function<void()>& run) {
  constexpr size_t kLeastTimings = 3;
  constexpr double kShortestTiming = 50e-6;  // Long beside the clock's own cost.
  const double deadline = ThreadSeconds() + absl::GetFlag(FLAGS_seconds);
  std::vector<double> times;
  while (times.size() < kLeastTimings || ThreadSeconds() < deadline) {
    const int calls =
        times.empty() ? 1 : 1 + static_cast<int>(kShortestTiming / std::max(times.back(), 1e-6));
    const double start = ThreadSeconds();
    for (int call = 0; call < calls; ++call) run();
    times.push_back((ThreadSeconds() - start) / calls);
  }
  std::ranges::sort(times);
  return 1e6 * times[times.size() / 10] / static_cast<double>(rows);
}

Pool PlainPool(const std::string& kind, const std::string& vocabulary) {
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

std::vector<int32_t> MaskInRuns(int64_t columns, float share, int64_t run, uint64_t seed) {
  const std::vector<int32_t> runs = cases::MakeMask(columns / run / 32 + 1, share, seed);
  cases::Ids tokens = {static_cast<int64_t>(seed) % columns};  // So that no row is empty.
  for (int64_t token = 0; token < columns; ++token) {
    if ((runs[token / run / 32] >> (token / run % 32) & 1) != 0) tokens.push_back(token);
  }
  return cases::MaskOf((columns + 31) / 32, tokens);
}

Pool PoolFor(const std::string& kind, const std::string& vocabulary) {
  const std::pair<std::string, std::string> rows_and_mask = absl::StrSplit(kind, '@');
  Pool pool = PlainPool(rows_and_mask.first, vocabulary);
  if (rows_and_mask.second.empty()) return pool;
  const std::pair<std::string, std::string> mask = absl::StrSplit(rows_and_mask.second, 'x');
  float share = 0;
  int64_t run = 1;
  if (!absl::SimpleAtof(mask.first, &share) || !(share > 0 && share <= 1) ||
      (!mask.second.empty() && !absl::SimpleAtoi(mask.second, &run)) || run < 1) {
    Fail("not a share of tokens, or one with a run's length: " + rows_and_mask.second);
  }
  pool.masks.resize(kPoolRows);
  for (int64_t i = 0; i < kPoolRows; ++i) {
    pool.masks[i] = MaskInRuns(std::ssize(pool.rows[i]), share, run, i);
  }
  return pool;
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

// In microseconds a row. One that was not taken is null in JSON.
using Time = std::optional<double>;

std::string Json(const Time& time) { return time ? absl::StrFormat("%.3f", *time) : "null"; }

struct Floors {
  double read;
  // Only for Filter.
  Time write;
  Time copy;
};

Floors TimeFloors(const cases::Matrix& logits, const Call& call) {
  const int64_t rows = logits.rows;
  const size_t bytes = logits.Bytes();
  [[maybe_unused]] volatile uint64_t sink = 0;
  Floors floors = {.read = TimeOf(rows, [&] { sink = ReadOnce(logits.data, bytes); })};
  if (const auto* filter = std::get_if<LogitdFilterCall>(&call)) {
    auto* output = static_cast<std::byte*>(filter->output);
    floors.write = std::min(TimeOf(rows, [&] { WriteOnce(output, bytes); }),
                            TimeOf(rows, [&] { std::memset(output, 1, bytes); }));
    floors.copy = std::min(TimeOf(rows, [&] { CopyOnce(logits.data, output, bytes); }),
                           TimeOf(rows, [&] { std::memcpy(output, logits.data, bytes); }));
  }
  return floors;
}

// The least that rows with a mask each can take: one read of the mask, and of the logits that it
// allows, whose places are found beforehand.
Time TimeAllowedRead(const cases::Batch& batch) {
  if (batch.masks.empty() || !batch.mask_index.empty()) return {};
  const cases::Matrix& logits = batch.logits;
  std::vector<std::vector<uint32_t>> offsets(logits.rows);
  for (int64_t row = 0; row < logits.rows; ++row) {
    const std::vector<int32_t>& words = batch.masks[row];
    const rules::RowMask mask = {
        .words = words.data(), .width = static_cast<int32_t>(words.size()), .present = true};
    for (int32_t token = 0; token < logits.columns; ++token) {
      if (mask.Allows(token)) offsets[row].push_back(token * rules::ElementBytes(logits.dtype));
    }
  }
  [[maybe_unused]] volatile uint64_t sink = 0;
  return TimeOf(logits.rows, [&] {
    for (int64_t row = 0; row < logits.rows; ++row) {
      const auto mask = std::as_bytes(std::span(batch.masks[row]));
      sink = ReadOnce(mask.data(), mask.size()) | ReadAt(logits.Address(row), offsets[row]);
    }
  });
}

Time TimePeer(const cases::Batch& batch, MaskRoute route) {
  if (!absl::GetFlag(FLAGS_peer) || (route == MaskRoute::kOwn && batch.masks.empty())) return {};
  const std::function<void()> peer = LlamaPeer(batch, route);
  return peer ? Time(TimeOf(batch.logits.rows, peer)) : std::nullopt;
}

// Prints a line of the table, and returns it as JSON.
std::string TimeCell(Lane& lane, const Mode& mode, const std::string& kind, const Pool& pool,
                     const Inputs& inputs) {
  const int64_t rows = absl::GetFlag(FLAGS_rows);
  const cases::Batch batch = MakeBatch(mode, pool, inputs, 0, rows);
  const cases::Matrix& logits = batch.logits;
  cases::Arena arena;
  const Call call = cases::Pack(batch, arena);
  const double ours = TimeOf(rows, [&] {
    absl::Status status = Validate(call, Memory::kHost);
    if (status.ok()) status = lane.Run(call);
    if (!status.ok()) Fail(status.ToString());
  });
  const cases::Batch checked = MakeBatch(mode, pool, inputs, 0, kChainRows);
  const std::string violation =
      reference::Violation(checked, cases::Unpack(call, arena, std::ssize(checked.rows)));
  if (!violation.empty()) Fail("a wrong answer in " + mode.name + ": " + violation);

  const Floors floors = TimeFloors(logits, call);
  const double floor = floors.copy.value_or(floors.read);
  const Time own_route = TimePeer(batch, MaskRoute::kOwn);
  Time theirs = TimePeer(batch, MaskRoute::kAllowedOnly);
  if (own_route) theirs = std::min(*theirs, *own_route);

  const std::string dtype(cases::NameOf(logits.dtype));
  absl::PrintF("%-15s %-14s %-5s %7d %9.2f %7.1f %7.2f", mode.name, kind, dtype, logits.columns,
               ours, floor, ours / floor);
  if (theirs) absl::PrintF(" %10.2f %8.1f", *theirs, *theirs / ours);
  std::cout << std::endl;  // NOLINT(performance-avoid-endl): shows progress.
  return absl::StrFormat(
      R"({"mode": "%s", "kind": "%s", "dtype": "%s", "vocabulary": %d, "rows": %d, )"
      R"("logitd_us": %.3f, "read_us": %.3f, "write_us": %s, "copy_us": %s, )"
      R"("read_allowed_us": %s, )"
      R"("llama_cpp_us": %s, "llama_cpp_own_mask_us": %s})",
      mode.name, kind, dtype, logits.columns, rows, ours, floors.read, Json(floors.write),
      Json(floors.copy), Json(TimeAllowedRead(batch)), Json(theirs), Json(own_route));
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
  absl::PrintF("%-15s %-14s %-5s %7s %9s %7s %7s %10s %8s\n", "mode", "rows", "dtype", "width",
               "logitd", "floor", "x floor", "llama.cpp", "speedup");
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
