// Reads and checks a row's lists of token IDs.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/tuning.h"
#include "kernels/rules/arrays.h"
#include "kernels/rules/number.h"

namespace logitd::cuda {

// Calls use(token, index into the list's arrays) for this thread's share of a list. Returns false
// if it met an ID that is not a token.
template <typename Use>
__device__ __forceinline__ bool ForEachToken(const LogitdLists& lists, rules::ListSpan span,
                                             int32_t vocabulary, Use use) {
  const bool wide = lists.ids.wide;
  const int stride = wide ? 2 : 1;
  bool valid = true;
#pragma unroll 1
  for (int64_t base = Thread(); base < span.length; base += kThreads * kLoadsInFlight) {
    const int64_t at = span.start + base;
    const auto* words = static_cast<const int32_t*>(lists.ids.data) + at * stride;
    const auto left = static_cast<int32_t>(rules::Min<int64_t>(span.length - base, INT32_MAX));
    uint32_t low[kLoadsInFlight];
    uint32_t high[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      low[i] = LoadOrZero(words + i * kThreads * stride, i * kThreads < left);
      high[i] = LoadOrZero(words + i * kThreads * stride + 1, wide && i * kThreads < left);
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const bool is_token =
          rules::IsToken((static_cast<int64_t>(high[i]) << 32) | low[i], vocabulary);
      valid &= is_token;
      if (is_token && i * kThreads < left) use(static_cast<int32_t>(low[i]), at + i * kThreads);
    }
  }
  return valid;
}

// Whether a row's list is in bounds and holds only tokens. A barrier of the block.
__device__ __forceinline__ bool ListsTokens(const LogitdLists& lists, int64_t row,
                                            int32_t vocabulary) {
  const rules::ListSpan span = rules::SpanFor(lists, row);
  const bool valid =
      ForEachToken(lists, span, vocabulary, [](int32_t /*token*/, int64_t /*at*/) {});
  return __syncthreads_and(span.valid && valid) != 0;
}

}  // namespace logitd::cuda
