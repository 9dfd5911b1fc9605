#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/reference/verdict.h"

namespace logitd::reference {
namespace {

int64_t LengthOf(const cases::Batch& batch, int64_t row) {
  if (batch.lengths.empty()) return batch.logits.columns;
  if (batch.repeats.empty()) return batch.lengths[row];
  size_t sequence = 0;
  while (row >= batch.repeats[sequence]) row -= batch.repeats[sequence++];
  return batch.lengths[sequence];
}

}  // namespace

void CheckTopKRow(const cases::Batch& batch, const cases::Outputs& outputs, int64_t row,
                  Verdict& verdict) {
  const cases::Parameters& parameters = batch.rows[row];
  const int64_t length = LengthOf(batch, row);
  const std::vector<float> scores = batch.logits.Row(row);
  LogitdRowStatus status = LOGITD_ROW_OK;
  if (length < 0 || length > batch.logits.columns || parameters.top_k < 0 ||
      parameters.top_k > LOGITD_MAX_TOP_K || std::isnan(parameters.threshold.value_or(0))) {
    status = LOGITD_ROW_INVALID;
  } else if (std::any_of(scores.begin(), scores.begin() + length,
                         [](float score) { return std::isnan(score); })) {
    status = LOGITD_ROW_NAN;
  }
  verdict.Status(outputs.statuses[row], status);

  const auto before = [&](float a, float b) { return batch.lowest_first ? a < b : a > b; };
  cases::Ids expected(status == LOGITD_ROW_OK ? length : 0);
  std::iota(expected.begin(), expected.end(), 0);
  std::ranges::stable_sort(expected, before, [&](int64_t index) { return scores[index]; });
  if (std::ssize(expected) > parameters.top_k && !expected.empty()) {
    expected.resize(parameters.top_k);
  }
  if (parameters.threshold) {
    std::erase_if(expected, [&](int64_t i) { return !before(scores[i], *parameters.threshold); });
  }
  const int64_t count = std::ssize(expected);
  expected.resize(outputs.indices.width, batch.fill);

  const cases::Ids indices = outputs.indices.Row(row);
  cases::Ids found = indices;
  if (!batch.sorted) {
    std::sort(found.begin(), found.begin() + count);
    std::sort(expected.begin(), expected.begin() + count);
  }
  if (!verdict.Equal("indices", found, expected) || !batch.with_values) return;
  std::vector<float> values(indices.size(), batch.lowest_first ? cases::kInf : -cases::kInf);
  for (int64_t i = 0; i < count; ++i) values[i] = scores[indices[i]];
  verdict.Equal("values", outputs.values.Row(row), values);
}

}  // namespace logitd::reference
