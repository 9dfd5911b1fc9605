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

// The highest score that a warp has read, and roughly the weight of all it read relative to that.
struct alignas(8) Partial {
  float highest;
  float weight;
};

// Summaries that a warp sifts at a time.
inline constexpr int kSiftedPerWarp = 128;

struct Workspace {
  // Each of these lasts for one step only, except that draws with the same noise share `boosts`.
  union alignas(16) {
    uint32_t bins[2][kBins];  // Low and high words.
    float boosts[kNoiseCells];
    uint64_t amounts[kShortlistCapacity];
    uint64_t rank_keys[kSortCapacity + 2];
    uint32_t bitmap[2 * kBins];
  };
  Entry list[kListCapacity];
  Entry shortlist[kShortlistCapacity];
  Entry edges[2 * Bf16::kPerChunk];
  alignas(16) float summaries[kMaxSummaries];
  uint16_t sifted[kWarps][kSiftedPerWarp];
  Partial partials[kMaxTeam * kWarps];
  Row row;
  Plan plan;
  int32_t claimed;  // Places taken in the list being filled; 0 between uses.
  // Last, so that a kernel that has no use for it can leave it out.
  int32_t drawn[LOGITD_MAX_DRAWS];
};

inline constexpr size_t kBytesWithoutDraws = offsetof(Workspace, drawn);

__device__ __forceinline__ Workspace& Shared() {
  return *static_cast<Workspace*>(DynamicSharedMemory());
}

}  // namespace logitd::cuda
