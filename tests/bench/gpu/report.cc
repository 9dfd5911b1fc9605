#include "tests/bench/gpu/report.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace logitd::bench {
namespace {

constexpr size_t kCellsListed = 5;

// 1 or less counts as being at the floor.
double OverTarget(const Cell& cell) {
  return cell.microseconds / (1.25 * cell.floor_microseconds + 3);
}

std::string Label(const Cell& cell) {
  return absl::StrFormat("%s %s %s %d x %d", cell.mode, cell.kind, cell.dtype, cell.rows,
                         cell.vocabulary);
}

}  // namespace

std::string TableLine(const std::vector<Cell>& cells) {
  std::string line = absl::StrFormat("  %-14s", cells[0].mode);
  for (const Cell& cell : cells) {
    absl::StrAppendFormat(&line, " %d: %6.1f/%-5.1f%s", cell.rows, cell.microseconds,
                          cell.floor_microseconds, cell.difference.empty() ? "" : " WRONG");
  }
  return line + "\n";
}

std::string Summary(std::vector<Cell> cells) {
  std::ranges::sort(cells, std::greater(), OverTarget);
  double log_sum = 0;
  int reached = 0;
  for (const Cell& cell : cells) {
    log_sum += std::log(OverTarget(cell));
    reached += OverTarget(cell) <= 1 ? 1 : 0;
  }
  std::string text = absl::StrFormat(
      "%d of %d cells are within 1.25 x the floor + 3 us; the geometric mean is %.2f x that.\n",
      reached, cells.size(), std::exp(log_sum / static_cast<double>(cells.size())));
  for (size_t i = 0; i < std::min(cells.size(), kCellsListed); ++i) {
    absl::StrAppendFormat(&text, "  %.2f x: %s\n", OverTarget(cells[i]), Label(cells[i]));
  }
  std::erase_if(cells, [](const Cell& cell) { return cell.difference.empty(); });
  absl::StrAppendFormat(&text, "%d cells differ from the CPU.\n", cells.size());
  for (size_t i = 0; i < std::min(cells.size(), kCellsListed); ++i) {
    absl::StrAppendFormat(&text, "  %s: %s\n", Label(cells[i]), cells[i].difference);
  }
  return text;
}

std::string Quoted(absl::string_view text) {
  return absl::StrCat(
      "\"", absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}), "\"");
}

std::string Json(const Cell& cell) {
  return absl::StrFormat(
      R"({"mode": "%s", "kind": "%s", "dtype": "%s", "vocabulary": %d, "rows": %d, )"
      R"("logitd_us": %.2f, "floor_us": %.2f, "scratch_bytes": %d, "equals_cpu": %s})",
      cell.mode, cell.kind, cell.dtype, cell.vocabulary, cell.rows, cell.microseconds,
      cell.floor_microseconds, cell.scratch_bytes, cell.difference.empty() ? "true" : "false");
}

std::string Json(const std::string& device, uint64_t seed, const std::vector<Cell>& cells) {
  const auto format = [](std::string* out, const Cell& cell) {
    absl::StrAppend(out, "  ", Json(cell));
  };
  return absl::StrFormat("{\"device\": %s, \"seed\": %d, \"cells\": [\n%s\n]}\n", Quoted(device),
                         seed, absl::StrJoin(cells, ",\n", format));
}

}  // namespace logitd::bench
