#include "client/cli/workload.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "kernels/cpu/backend.h"
#include "proto/wire/decode.h"

namespace logitd::cli {
namespace {

constexpr int kDistinctRequests = 32;
constexpr int kHistory = 512;

using Random = std::mt19937;

// Likely tokens lie mostly at low IDs.
void MakeRow(uint16_t* row, int64_t columns, Random& random) {
  const float exponent = std::uniform_real_distribution(1.1F, 2.5F)(random);
  std::normal_distribution<float> noise;
  for (int64_t id = 0; id < columns; ++id) {
    const float logit = 20 - exponent * std::log(static_cast<float>(id + 1)) + noise(random);
    row[id] = std::bit_cast<uint32_t>(logit) >> 16;
  }
}

v1::Tensor Ints(const std::vector<int32_t>& values, int64_t rows) {
  const int64_t columns = std::ssize(values) / rows;
  return wire::Pack({reinterpret_cast<const char*>(values.data()), v1::DATA_TYPE_I32, rows, columns,
                     columns, rows > 1});
}

v1::Shaping MixedShaping(int64_t rows, int64_t columns, Random& random) {
  const auto one_of = [&]<typename T>(std::initializer_list<T> values) {
    return values.begin()[random() % values.size()];
  };
  v1::Shaping shaping;
  std::vector<int32_t> masks;
  std::vector<int32_t> history;
  const int64_t words = (columns + 31) / 32;
  for (int64_t row = 0; row < rows; ++row) {
    shaping.mutable_temperature()->add_rows(one_of({0.0F, 0.6F, 0.7F, 1.0F}));
    shaping.mutable_top_k()->add_rows(one_of({0, 0, 20, 50}));
    shaping.mutable_top_p()->add_rows(one_of({1.0F, 0.95F, 0.9F}));
    shaping.mutable_min_p()->add_rows(one_of({0.0F, 0.0F, 0.0F, 0.05F}));
    const bool has_mask = random() % 8 == 0;
    shaping.mutable_bitmask()->add_index(has_mask ? std::ssize(masks) / words : -1);
    for (int64_t word = 0; word < words && has_mask; ++word) {
      masks.push_back(static_cast<int32_t>(random() | 1));
    }
    const bool has_penalty = random() % 4 == 0;
    shaping.mutable_repetition_penalty()->add_rows(has_penalty ? 1.1F : 1.0F);
    shaping.mutable_output_ids()->add_lengths(has_penalty ? kHistory : 0);
    for (int i = 0; i < kHistory && has_penalty; ++i) {
      history.push_back(static_cast<int32_t>(random() % (1 + random() % columns)));
    }
  }
  if (masks.empty()) {
    shaping.clear_bitmask();
  } else {
    *shaping.mutable_bitmask()->mutable_words() = Ints(masks, std::ssize(masks) / words);
  }
  if (history.empty()) {
    shaping.clear_output_ids();
  } else {
    *shaping.mutable_output_ids()->mutable_ids() = Ints(history, 1);
  }
  return shaping;
}

}  // namespace

Workload::Workload(int64_t rows, int64_t columns, bool is_mixed)
    : rows_(rows),
      columns_(columns),
      logits_((rows + kDistinctRows) * columns),
      requests_(is_mixed ? kDistinctRequests : 1),
      cpu_(cpu::NewBackend()) {
  Random random(1);
  for (int row = 0; row < kDistinctRows; ++row) MakeRow(&logits_[row * columns], columns, random);
  for (size_t i = kDistinctRows * columns; i < logits_.size(); ++i) {
    logits_[i] = logits_[i - kDistinctRows * columns];
  }
  for (v1::SampleRequest& request : requests_) {
    if (is_mixed) {
      *request.mutable_shaping() = MixedShaping(rows, columns, random);
    } else {
      request.mutable_shaping()->mutable_top_k()->set_value(50);
      request.mutable_shaping()->mutable_top_p()->set_value(0.9F);
    }
  }
}

wire::TensorView Workload::LogitsOf(int caller) const {
  return {reinterpret_cast<const char*>(&logits_[caller % kDistinctRows * columns_]),
          v1::DATA_TYPE_BF16,
          rows_,
          columns_,
          columns_,
          true};
}

v1::SampleRequest Workload::Request(int caller, uint64_t step) const {
  v1::SampleRequest request = requests_[(caller + step) % requests_.size()];
  request.mutable_seeding()->mutable_seed()->set_value(caller);
  request.mutable_seeding()->mutable_offset()->set_value(step);
  return request;
}

std::vector<int32_t> Workload::Answer(int caller, const v1::SampleRequest& request) const {
  auto decoded = wire::Decode(request, LogitsOf(caller));
  std::vector<int32_t> tokens(rows_);
  std::vector<int32_t> statuses(rows_);
  decoded.value().call.tokens.data = tokens.data();
  decoded->call.statuses = statuses.data();
  if (!cpu_->NewLane().value()->Run(decoded->call).ok()) tokens.clear();
  return tokens;
}

Logits AsLogits(const wire::TensorView& view) {
  return {view.data, view.dtype, view.rows, view.columns, view.row_stride};
}

}  // namespace logitd::cli
