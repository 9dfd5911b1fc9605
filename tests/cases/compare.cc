#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tests/cases/batch.h"

namespace logitd::cases {
namespace {

struct Mismatch {
  int64_t row = 0;
  std::string text;
};

std::string Text(int64_t value) { return absl::StrCat(value); }
std::string Text(float value) { return absl::StrFormat("%.9g", value); }

template <typename T>
void Compare(const char* name, const std::vector<T>& left, const std::vector<T>& right,
             int64_t rows, Mismatch& first) {
  if (!first.text.empty()) return;
  if (left.size() != right.size()) {
    first.text = absl::StrCat(name, " have sizes ", left.size(), " and ", right.size());
    return;
  }
  using Bytes = std::array<std::byte, sizeof(T)>;
  const auto [a, b] = std::mismatch(left.begin(), left.end(), right.begin(), [](T x, T y) {
    return std::bit_cast<Bytes>(x) == std::bit_cast<Bytes>(y);
  });
  if (a == left.end()) return;
  const int64_t width = std::ssize(left) / rows;
  const int64_t at = a - left.begin();
  first = {at / width, absl::StrCat(name, "[", at % width, "]: ", Text(*a), " and ", Text(*b))};
}

void Compare(const Matrix& left, const Matrix& right, Mismatch& first) {
  for (int64_t row = 0; row < left.rows && first.text.empty(); ++row) {
    if (std::memcmp(left.Address(row), right.Address(row), left.Slice(row, 1).Bytes()) == 0) {
      continue;
    }
    int64_t column = 0;
    while (left.Bits(row, column) == right.Bits(row, column)) ++column;
    first = {row, absl::StrCat("filtered[", column, "]: ", Text(left.At(row, column)), " and ",
                               Text(right.At(row, column)))};
  }
}

// Puts each row of an unsorted TopK in the order of its indices.
Outputs ByIndex(Outputs outputs) {
  const int64_t width = outputs.indices.width;
  Ids& indices = outputs.indices.all;
  std::vector<float>& values = outputs.values.all;
  std::vector<std::pair<int64_t, float>> pairs(width);
  for (int64_t start = 0; start < std::ssize(indices); start += width) {
    for (int64_t i = 0; i < width; ++i) {
      pairs[i] = {indices[start + i], values.empty() ? 0 : values[start + i]};
    }
    std::sort(pairs.begin(), pairs.end());
    for (int64_t i = 0; i < width; ++i) {
      indices[start + i] = pairs[i].first;
      if (!values.empty()) values[start + i] = pairs[i].second;
    }
  }
  return outputs;
}

std::string OrderedDifference(const Batch& batch, const Outputs& left, const Outputs& right) {
  const int64_t rows = std::ssize(left.statuses);
  Mismatch first;
  Compare("statuses", left.statuses, right.statuses, rows, first);
  Compare("kept_sizes", left.kept_sizes.all, right.kept_sizes.all, rows, first);
  Compare("tokens", left.tokens.all, right.tokens.all, rows, first);
  Compare("accepted", left.accepted, right.accepted, rows, first);
  Compare("token_logprobs", left.token_logprobs.all, right.token_logprobs.all, rows, first);
  Compare("ranks", left.ranks.all, right.ranks.all, rows, first);
  Compare("top_ids", left.top_ids.all, right.top_ids.all, rows, first);
  Compare("top_logprobs", left.top_logprobs.all, right.top_logprobs.all, rows, first);
  Compare("named_logprobs", left.named_logprobs.all, right.named_logprobs.all, rows, first);
  Compare("entropies", left.entropies.all, right.entropies.all, rows, first);
  Compare("kept_ids", left.kept_ids.all, right.kept_ids.all, rows, first);
  Compare("indices", left.indices.all, right.indices.all, rows, first);
  Compare("values", left.values.all, right.values.all, rows, first);
  Compare(left.filtered, right.filtered, first);
  return first.text.empty() ? "" : absl::StrCat(first.text, " in ", Describe(batch, first.row));
}

}  // namespace

std::string Difference(const Batch& batch, const Outputs& left, const Outputs& right) {
  return batch.sorted ? OrderedDifference(batch, left, right)
                      : OrderedDifference(batch, ByIndex(left), ByIndex(right));
}

std::string Describe(const Batch& batch, int64_t row) {
  const Parameters& p = batch.rows[row];
  const Matrix& logits = batch.logits;
  std::string text = absl::StrFormat("row %d of %s %d x %d (stride %d, address %% 16 = %d): ", row,
                                     std::string(NameOf(logits.dtype)), logits.rows, logits.columns,
                                     logits.stride, reinterpret_cast<uintptr_t>(logits.data) % 16);
  if (batch.operation == Operation::kTopK) {
    return text +
           absl::StrFormat("k %d, lengths %d, repeats %d, threshold %g, lowest %d, sorted %d",
                           p.top_k, batch.lengths.size(), batch.repeats.size(),
                           p.threshold.value_or(kNan), batch.lowest_first, batch.sorted);
  }
  return text +
         absl::StrFormat(
             "vocabulary %d, T %.9g, k %d, p %.9g, min_p %.9g, order %d, masks %d, allowed %d, "
             "banned %d, biases %d + %d, penalties %g %g %g on %d + %d, n %d, logprobs %d in mode "
             "%d, kept_cap %d, drafts %d, draft_probs %d, values %d, in place %d",
             batch.Vocabulary(), p.temperature, p.top_k, p.top_p, p.min_p, p.order,
             batch.masks.size(), p.allowed || batch.allowed, p.banned.size() + batch.banned.size(),
             batch.bias.size(), p.bias.size(), p.repetition_penalty, p.frequency_penalty,
             p.presence_penalty, p.prompt.size(), p.output.size(), p.n, p.logprobs, p.logprob_mode,
             p.kept_cap, p.drafts.size(), batch.draft_probs.has_value(),
             static_cast<int>(batch.values), batch.in_place);
}

}  // namespace logitd::cases
