// Requests like a serving engine's, and their right answers.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/api/backend.h"
#include "logitd/client.h"
#include "proto/wire/tensor.h"

namespace logitd::cli {

// A batch repeats them.
inline constexpr int kDistinctRows = 16;

class Workload {
 public:
  // Zipf-like bf16 rows. Plain ones use top-k 50 and top-p 0.9; mixed ones differ in their
  // filters, and some have a grammar's mask or penalties.
  Workload(int64_t rows, int64_t columns, bool is_mixed);

  // Callers have different rows.
  [[nodiscard]] wire::TensorView LogitsOf(int caller) const;
  // Without the logits.
  [[nodiscard]] v1::SampleRequest Request(int caller, uint64_t step) const;
  // From the CPU back end, in this process. For one thread at a time.
  [[nodiscard]] std::vector<int32_t> Answer(int caller, const v1::SampleRequest& request) const;

 private:
  int64_t rows_;
  int64_t columns_;
  std::vector<uint16_t> logits_;
  std::vector<v1::SampleRequest> requests_;
  std::unique_ptr<Backend> cpu_;
};

Logits AsLogits(const wire::TensorView& view);

}  // namespace logitd::cli
