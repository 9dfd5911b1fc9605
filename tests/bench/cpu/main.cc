// Times the CPU back end, llama.cpp's sampler and one read of the same rows, on one thread.
#include <algorithm>
#include <chrono>
#include <cstdio>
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
#include "tests/bench/cpu/modes.h"
#include "tests/cases/packed.h"
#include "tests/cases/rows.h"

using Names = std::vector<std::string>;
ABSL_FLAG(Names, modes,
          Names({"greedy", "temperature", "k+p", "p", "min_p", "k1000", "mixed", "history",
                 "logprobs", "filter", "filter_p", "top_k", "top_k_unsorted", "verify",
                 "verify_q"}),
          "What to time");
ABSL_FLAG(
    Names, kinds, Names({"zipf", "flat", "masked", "equal", "ascending"}),
    "Kinds of row; masked is zipf under a mask that allows 0.1%, and real needs --real_logits");
ABSL_FLAG(std::string, real_logits, "", "A file from tests/models/make_real_logits.py");
ABSL_FLAG(Names, dtypes, Names({"f32", "bf16"}), "Any of f32, f16 and bf16");
ABSL_FLAG(Names, vocabularies, Names({"128256"}), "Row widths");
ABSL_FLAG(int, rows, 16, "Distinct rows in a call, at least 4");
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

// Microseconds a row.
double LeastTime(int64_t rows, const std::function<void()>& run) {
  using Clock = std::chrono::steady_clock;
  constexpr int kLeastRuns = 3;
  const auto deadline = Clock::now() + std::chrono::duration<double>(absl::GetFlag(FLAGS_seconds));
  std::chrono::duration<double, std::micro> least = std::chrono::hours(1);
  for (int runs = 0; runs < kLeastRuns || Clock::now() < deadline; ++runs) {
    const auto start = Clock::now();
    run();
    least = std::min<decltype(least)>(least, Clock::now() - start);
  }
  return least.count() / static_cast<double>(rows);
}

// Its rows, cut to the given width at most.
cases::Matrix RealLogits(int64_t width, LogitdDtype dtype) {
  std::ifstream file(absl::GetFlag(FLAGS_real_logits), std::ios::binary);
  std::string header;
  std::getline(file.ignore(10), header);
  int rows = 0;
  int columns = 0;
  std::sscanf(header.c_str(), "{'descr': '<f2', 'fortran_order': False, 'shape': (%d, %d)", &rows,
              &columns);
  if (rows < 4 || columns < 1) Fail("--real_logits must name a .npy file of at least 4 f16 rows");
  const cases::Matrix saved = cases::Matrix::Blank(rows, columns, LOGITD_F16);
  if (!file.read(reinterpret_cast<char*>(saved.data), saved.Bytes()))
    Fail("--real_logits is cut short");
  cases::Matrix logits = cases::Matrix::Blank(rows, std::min<int64_t>(width, columns), dtype);
  for (int row = 0; row < rows; ++row) {
    logits.SetRow(row, std::span<const float>(saved.Row(row)).first(logits.columns));
  }
  return logits;
}

cases::Matrix LogitsFor(const std::string& kind, const std::string& dtype_name,
                        const std::string& vocabulary) {
  const auto row_kind = cases::RowKindNamed(kind == "masked" ? "zipf" : kind);
  const auto* dtype = std::ranges::find_if(
      cases::kDtypes, [&](LogitdDtype known) { return cases::NameOf(known) == dtype_name; });
  int64_t columns = 0;
  if (dtype == std::end(cases::kDtypes)) Fail("unknown dtype: " + dtype_name);
  if (!absl::SimpleAtoi(vocabulary, &columns) || columns < 1) Fail("not a width: " + vocabulary);
  if (kind == "real") return RealLogits(columns, *dtype);
  if (!row_kind) Fail("unknown kind of row: " + kind);
  return cases::MakeMatrix(*row_kind, std::max(absl::GetFlag(FLAGS_rows), 4), columns, *dtype, 1);
}

// Prints a line of the table, and returns it as JSON.
std::string TimeCell(Lane& lane, const std::string& mode, const std::string& kind,
                     const cases::Matrix& logits) {
  std::optional<cases::Batch> batch = BatchFor(mode, logits);
  if (!batch) Fail("unknown mode: " + mode);
  if (kind == "masked" && batch->operation != cases::Operation::kTopK) {
    batch->masks = {cases::MakeMask((logits.columns + 31) / 32, 0.001F, 1)};
    batch->mask_index.assign(batch->logits.rows, 0);
  }
  cases::Arena arena;
  const Call call = cases::Pack(*batch, arena);
  const int64_t rows = batch->logits.rows;
  const double ours = LeastTime(rows, [&] {
    absl::Status status = Validate(call, Memory::kHost);
    if (status.ok()) status = lane.Run(call);
    if (!status.ok()) Fail(status.ToString());
  });
  if (std::ranges::max(cases::Unpack(call, arena).statuses) != LOGITD_ROW_OK) Fail("a row failed");

  [[maybe_unused]] volatile uint64_t sink = 0;
  const double floor =
      LeastTime(logits.rows, [&] { sink = ReadOnce(logits.data, logits.Bytes()); });
  const std::function<void()> peer = absl::GetFlag(FLAGS_peer) ? LlamaPeer(*batch) : nullptr;
  const double theirs = peer ? LeastTime(rows, peer) : 0;

  const std::string dtype(cases::NameOf(logits.dtype));
  absl::PrintF("%-15s %-10s %-5s %7d %9.1f %7.1f %7.2f", mode, kind, dtype, logits.columns, ours,
               floor, ours / floor);
  if (peer) absl::PrintF(" %10.1f %8.1f", theirs, theirs / ours);
  std::cout << std::endl;  // NOLINT(performance-avoid-endl): shows progress.
  return absl::StrFormat(
      R"({"mode": "%s", "kind": "%s", "dtype": "%s", "vocabulary": %d, "rows": %d, )"
      R"("logitd_us": %.2f, "read_us": %.2f, "llama_cpp_us": %s})",
      mode, kind, dtype, logits.columns, rows, ours, floor,
      peer ? absl::StrFormat("%.2f", theirs) : "null");
}

void SelectInstructionSet(const std::string& name) {
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    if (name == hwy::TargetName(target)) return hwy::SetSupportedTargetsForTest(target);
  }
  if (!name.empty()) Fail("this CPU or build lacks " + name);
}

void Run() {
  SelectInstructionSet(absl::GetFlag(FLAGS_instruction_set));
  const std::unique_ptr<Backend> backend = cpu::NewBackend(1);
  const std::unique_ptr<Lane> lane = *backend->NewLane();
  absl::PrintF("Microseconds a row, one %s thread\n", backend->Info().name);
  absl::PrintF("%-15s %-10s %-5s %7s %9s %7s %7s %10s %8s\n", "mode", "rows", "dtype", "width",
               "logitd", "read", "x read", "llama.cpp", "speedup");
  std::vector<std::string> cells;
  for (const std::string& vocabulary : absl::GetFlag(FLAGS_vocabularies)) {
    for (const std::string& dtype : absl::GetFlag(FLAGS_dtypes)) {
      for (const std::string& kind : absl::GetFlag(FLAGS_kinds)) {
        const cases::Matrix logits = LogitsFor(kind, dtype, vocabulary);
        for (const std::string& mode : absl::GetFlag(FLAGS_modes)) {
          cells.push_back(TimeCell(*lane, mode, kind, logits));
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
