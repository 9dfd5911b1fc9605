#include "tests/bench/inputs/pool.h"

#include <algorithm>
#include <cmath>
#include <fstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tests/cases/random.h"
#include "tests/cases/rows.h"
#include "tests/cases/run.h"

namespace logitd::bench {

using cases::Matrix;

Pool::Pool(const std::string& kind, int64_t columns, const Matrix& real)
    : rows(kPoolRows),
      masks(kind == "masked" ? kPoolRows : 0),
      text(2 * kLongestHistory),
      peaks(kPoolRows) {
  cases::Random random(1);
  for (int64_t& token : text) token = random.AnySize(columns) - 1;
  const cases::RowKind made = cases::RowKindNamed(kind).value_or(cases::RowKind::kZipf);
  cases::ParallelFor(kPoolRows, [&](int64_t i) {
    rows[i] = kind == "real" ? real.Row(i % real.rows) : cases::MakeRow(made, columns, i);
    rows[i].resize(columns);
    if (!masks.empty()) masks[i] = cases::MakeMask((columns + 31) / 32, 0.001F, i);
    float highest = -cases::kInf;
    for (int64_t id = 0; id < columns; ++id) {
      const bool allowed = masks.empty() || ((masks[i][id / 32] >> (id % 32)) & 1) != 0;
      if (!allowed || rows[i][id] <= highest) continue;
      highest = rows[i][id];
      peaks[i] = id;
    }
  });
}

Matrix Pool::Logits(LogitdDtype dtype) const {
  Matrix logits = Matrix::Blank(kPoolRows, std::ssize(rows[0]), dtype);
  cases::ParallelFor(kPoolRows, [&](int64_t i) { logits.SetRow(i, rows[i]); });
  return logits;
}

Matrix Pool::DraftProbs() const {
  constexpr int64_t kDrafts = kChainRows - 1;
  Matrix probs = Matrix::Blank(kPoolRows / kChainRows * kDrafts, std::ssize(rows[0]), LOGITD_F32);
  cases::ParallelFor(probs.rows, [&](int64_t i) {
    std::vector<float> row = rows[i + i / kDrafts];
    const float highest = std::ranges::max(row);
    double total = 0;
    for (float& x : row) total += x = x == highest ? 1 : std::exp(x - highest);
    for (float& x : row) x = static_cast<float>(x / total);
    probs.SetRow(i, row);
  });
  return probs;
}

absl::StatusOr<Matrix> ReadRealLogits(const std::string& path) {
  constexpr int kPreambleBytes = 10;
  std::ifstream file(path, std::ios::binary);
  std::string header;
  std::getline(file.ignore(kPreambleBytes), header);
  const std::vector<std::string> words =
      absl::StrSplit(header, absl::ByAnyChar("{}():,' "), absl::SkipEmpty());
  int64_t rows = 0;
  int64_t columns = 0;
  // descr <f2 fortran_order False shape ROWS COLUMNS
  if (words.size() == 7 && (words[1] == "<f2" || words[1] == "<f4") && words[3] == "False" &&
      absl::SimpleAtoi(words[5], &rows) && absl::SimpleAtoi(words[6], &columns) && rows > 0 &&
      columns > 0 && columns <= LOGITD_MAX_COLUMNS) {
    Matrix matrix = Matrix::Blank(std::min(rows, kPoolRows), columns,
                                  words[1] == "<f2" ? LOGITD_F16 : LOGITD_F32);
    if (file.read(reinterpret_cast<char*>(matrix.data), static_cast<int64_t>(matrix.Bytes()))) {
      return matrix;
    }
  }
  return absl::InvalidArgumentError("cannot read " + path +
                                    " as a .npy matrix of f16 or f32 in C order");
}

}  // namespace logitd::bench
