// A block's shared memory: all that it knows of its row.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/tuning.h"
#include "kernels/rules/noise.h"
#include "kernels/rules/parameters.h"
#include "kernels/rules/weight.h"

namespace logitd::cuda {

// A row's parameters, and what can be worked out from them before the row is read.
struct Plan {
  int64_t fields[kFields];
  bool is_own[kFields];  // The row's value, not the request's.
  bool valid;
  bool is_greedy;
  bool weighs_whole_row;  // Whether top-p takes its total from every allowed token.
  int32_t top_k;          // 0 if it keeps everything.
  rules::Scale draw_scale;
  rules::Scale filter_scale;
  double min_p_reach;
  rules::Noise noise;

  __device__ float Real(Field field) const {
    return __int_as_float(static_cast<int32_t>(fields[field]));
  }
  __device__ rules::Filters Filters() const {
    return {Real(kTemperature), Real(kTopP), Real(kMinP), fields[kTopK], fields[kOrder]};
  }
  __device__ rules::Penalties Penalties() const {
    return {Real(kRepetitionPenalty), Real(kFrequencyPenalty), Real(kPresencePenalty)};
  }
  __device__ rules::Wishes Wishes() const {
    return {fields[kLogprobs], fields[kLogprobMode], fields[kEntropy], fields[kKeptCap]};
  }
};

// A peak is the highest of the scores that one thread read at one place of its chunks. Unlike the
// tokens of a summary, those are spread over the whole slice, so a run of likely tokens makes as
// many high peaks as scattered ones do.
template <typename Format>
inline constexpr int kPeakChunks = 8 / Format::kPerChunk;

// What one Append may write past a list's capacity.
inline constexpr int kListSlack = 8;

struct Workspace {
  // Each of these lasts for one step only.
  union alignas(16) {
    uint32_t bins[2 * kBins];  // Low words, then high words.
    float boosts[kMaxSummaries];
    struct {
      uint64_t amounts[kShortlistCapacity];
      uint64_t higher_amounts[kShortlistCapacity];
      float keys[kShortlistCapacity];
    } few;
    uint64_t rank_keys[kSortCapacity + 2];
    uint32_t bitmap[2 * kBins];
  };
  alignas(16) Entry list[kListCapacity + kListSlack];
  Entry shortlist[kShortlistCapacity + kListSlack];
  uint16_t sifted[kWarps][kMaxSummaries / kWarps];
  int32_t claimed;  // Places taken in the list being filled; 0 between uses.

  // What the first read left.
  Row row;
  Plan plan;
  Entry edges[2 * Bf16::kPerChunk];
  float summaries[kMaxSummaries];
  Chunk peaks[kPeakChunks<F32>][kThreads];
  float loose_peaks[kThreads];

  // Last, so that a kernel that has no use for it can leave it out.
  int32_t drawn[LOGITD_MAX_DRAWS];
};

inline constexpr size_t kBytesWithoutDraws = offsetof(Workspace, drawn);

__device__ __forceinline__ Workspace& Shared() {
  return *static_cast<Workspace*>(DynamicSharedMemory());
}

}  // namespace logitd::cuda
