// The rows of a benchmark: a few dozen distinct ones, which larger batches repeat.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tests/cases/batch.h"

namespace logitd::bench {

inline constexpr int64_t kPoolRows = 60;
// Positions in a chain of Verify. The last has no draft.
inline constexpr int64_t kChainRows = 4;
inline constexpr int64_t kLongestHistory = 30'000;

struct Pool {
  // `kind` names a RowKind, or is "masked" (Zipf-like rows under bitmasks that allow 0.1%) or
  // "real" (the first columns of `real`).
  Pool(const std::string& kind, int64_t columns, const cases::Matrix& real);

  [[nodiscard]] cases::Matrix Logits(LogitdDtype dtype) const;
  // The softmax of each row that has a draft.
  [[nodiscard]] cases::Matrix DraftProbs() const;

  std::vector<std::vector<float>> rows;
  std::vector<std::vector<int32_t>> masks;  // Empty unless masked.
  cases::Ids text;   // Twice kLongestHistory tokens: common ones often, and many rare ones.
  cases::Ids peaks;  // The highest allowed token of each row.
};

// A two-dimensional f16 or f32 array in C order, as tests/models/make_real_logits.py saves it.
absl::StatusOr<cases::Matrix> ReadRealLogits(const std::string& path);

}  // namespace logitd::bench
