// A call and its results by meaning, free of the many ways in which call.h can lay them out.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kernels/api/call.h"
#include "tests/cases/matrix.h"

namespace logitd::cases {

enum class Operation { kSample, kFilter, kTopK, kVerify };

using Ids = std::vector<int64_t>;
using Biases = std::vector<std::pair<int64_t, float>>;

// Of a row or, in Verify, of a chain.
struct Parameters {
  float temperature = 1;
  int64_t top_k = 0;  // Also the k of TopK.
  float top_p = 1;
  float min_p = 0;
  int64_t order = LOGITD_ORDER_DEFAULT;
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  std::optional<Ids> allowed;
  Ids banned;
  Biases bias;
  Ids prompt;
  Ids output;
  std::optional<uint64_t> seed;
  std::optional<uint64_t> offset;
  std::optional<uint64_t> stream;
  int64_t n = 1;
  int64_t logprobs = -1;
  int64_t logprob_mode = LOGITD_LOGPROBS_RAW;
  Ids named;
  int64_t entropy = 0;
  int64_t kept_cap = -1;
  Ids drafts;
  std::optional<float> threshold;
};

struct Batch {
  Operation operation = Operation::kSample;
  Matrix logits;
  // The values of rows[0] may be sent as the request's, so faults belong in later rows.
  std::vector<Parameters> rows;
  int64_t vocab_size = 0;
  std::vector<std::vector<int32_t>> masks;
  Ids mask_index;
  std::optional<Ids> allowed;
  Ids banned;
  Biases bias;
  uint64_t seed = 0;
  uint64_t offset = 0;
  uint64_t stream = 0;
  int64_t failed_token = -1;

  // Filter.
  LogitdFilterValues values = LOGITD_VALUES_ORIGINAL;
  bool in_place = false;

  // TopK.
  Ids lengths;
  Ids repeats;
  int32_t fill = -1;
  bool lowest_first = false;
  bool sorted = true;
  bool with_values = false;

  // Verify.
  std::optional<Matrix> draft_probs;

  // Picks among the layouts that mean the same. 0 is the plainest.
  uint64_t layout = 0;

  [[nodiscard]] int64_t Vocabulary() const { return vocab_size > 0 ? vocab_size : logits.columns; }
};

// Every row of `logits` with the same parameters.
inline Batch BatchOf(Operation operation, const Matrix& logits, const Parameters& parameters = {}) {
  return {.operation = operation,
          .logits = logits,
          .rows = std::vector<Parameters>(logits.rows, parameters)};
}

// An output as [slots, width]. It is empty if the call did not ask for it.
template <typename T>
struct Table {
  [[nodiscard]] std::vector<T> Row(int64_t slot) const {
    return {all.begin() + slot * width, all.begin() + (slot + 1) * width};
  }

  int64_t width = 0;
  std::vector<T> all;
};

struct Outputs {
  Ids statuses;
  Table<int64_t> tokens;  // In Verify, a chain's positions make one row here and a slot each below.
  Ids accepted;
  Table<float> token_logprobs;
  Table<int64_t> ranks;
  Table<int64_t> top_ids;
  Table<float> top_logprobs;
  Table<float> named_logprobs;
  Table<float> entropies;
  Table<int64_t> kept_sizes;
  Table<int64_t> kept_ids;
  Matrix filtered;
  Table<int64_t> indices;
  Table<float> values;
};

// The first difference between two results of a batch, bit for bit, or "" if there is none.
// Unsorted results of TopK are compared as sets.
std::string Difference(const Batch& batch, const Outputs& left, const Outputs& right);

// For failure messages.
std::string Describe(const Batch& batch, int64_t row);

}  // namespace logitd::cases
