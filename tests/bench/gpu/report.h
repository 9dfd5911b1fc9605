#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace logitd::bench {

struct Cell {
  std::string mode;
  std::string kind;
  std::string dtype;
  int64_t vocabulary = 0;
  int64_t rows = 0;
  double microseconds = 0;
  double floor_microseconds = 0;
  size_t scratch_bytes = 0;
  std::string difference;  // From the CPU's answer.
};

// Cells that differ only in their rows, as one line of the table.
std::string TableLine(const std::vector<Cell>& cells);

// How far the cells are from their floors, which are farthest, and which gave wrong answers.
std::string Summary(std::vector<Cell> cells);

std::string Quoted(absl::string_view text);
std::string Json(const Cell& cell);
std::string Json(const std::string& device, uint64_t seed, const std::vector<Cell>& cells);

}  // namespace logitd::bench
