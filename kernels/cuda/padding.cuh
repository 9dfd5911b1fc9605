#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/block.cuh"
#include "kernels/rules/arrays.h"
#include "kernels/rules/number.h"

namespace logitd::cuda {

// Fills `count` slots of every optional output with what stands for "nothing".
__device__ __forceinline__ void ClearDetails(const LogitdDetails& details, int64_t draws,
                                             int64_t first_slot, int64_t count) {
  const auto for_each = [&](const void* output, int64_t width, auto clear) {
    if (output == nullptr) return;
    ForThreads(count * width, [&](int64_t i) { clear(first_slot * width + i); });
  };
  for_each(details.token_logprobs, draws, [&](int64_t i) {
    details.token_logprobs[i] = -rules::kInfinity;
    details.ranks[i] = 0;
  });
  for_each(details.top_ids.data, details.top_width, [&](int64_t i) {
    rules::Put(details.top_ids, i, -1);
    details.top_logprobs[i] = -rules::kInfinity;
  });
  for_each(details.named_logprobs, details.logprob_token_ids.max_length,
           [&](int64_t i) { details.named_logprobs[i] = -rules::kInfinity; });
  for_each(details.entropies, 1, [&](int64_t i) { details.entropies[i] = 0; });
  for_each(details.kept_sizes, 1, [&](int64_t i) { details.kept_sizes[i] = 0; });
  for_each(details.kept_ids, details.kept_width, [&](int64_t i) { details.kept_ids[i] = -1; });
}

}  // namespace logitd::cuda
