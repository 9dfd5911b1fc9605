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
// tokens of a chunk, those are spread over the whole slice, so a run of likely tokens makes as many
// high peaks as scattered ones do.
template <typename Format>
inline constexpr int kPeakChunks = 8 / Format::kPerChunk;

// What one Append may write past a list's capacity.
inline constexpr int kListSlack = 8;

// Later passes take a slice in stretches, in which a word has a bit for each of a thread's chunks.
inline constexpr int kStretchChunks = 32 * kThreads;
// A draw takes it in heats, for each of which it holds all the noise at once.
inline constexpr int kHeatChunks = 4 * kStretchChunks;
inline constexpr int kMaxContenders = 2 * kListCapacity;

struct Workspace {
  // Each of these lasts for one step only.
  union alignas(16) {
    uint32_t bins[2 * kBins];
    struct {
      uint2 lifts[kHeatChunks / 32 + 34];  // Lifts checks the size.
      int32_t contenders;
    } contest;
    struct {
      uint64_t amounts[kShortlistCapacity];
      uint64_t higher_amounts[kShortlistCapacity];
      float keys[kShortlistCapacity];
    } few;
    uint64_t rank_keys[kSortCapacity + 2];
    int32_t chosen[kListCapacity];
    uint32_t bitmap[2 * kBins];
  };
  // kFineBins bins run on into this place, until the peaks come or in a kernel that has none.
  union {
    Chunk peaks[kPeakChunks<F32>][kThreads];
    // In such a kernel, once it has counted.
    struct {
      uint64_t close_calls[2 * kMaxCloseCalls];  // Rank keys, and room to read past them.
      int32_t chosen_to_sort[kSortCapacity];
    };
  };
  float loose_peaks[kThreads];

  union alignas(128) {
    Entry list[kListCapacity + kListSlack];
    int32_t contenders[kMaxContenders];
  };
  union alignas(16) {
    Entry shortlist[kShortlistCapacity + kListSlack];  // Filled from the list, never from the row.
    uint64_t sums_of_groups[64];                       // Of a histogram's bins.
  };
  // Places taken in the list and in a shorter one, while they are being filled; 0 between uses.
  int32_t claimed[2];
  alignas(16) uint32_t coarse_bins[kCoarseBins];  // Likewise.

  // What the first read left, besides the peaks.
  Row row;
  Plan plan;
  // Of the threads' highest scores, the lowest that is allowed. Each warp has a copy.
  float lowest_peaks[kWarps];
  Entry edges[2 * Bf16::kPerChunk];
  uint2 summaries[kSummariesPerThread / 4][kThreads];

  // Last, so that a kernel that has no use for it can leave it out.
  int32_t drawn[LOGITD_MAX_DRAWS];
};

static_assert(kFineBins * sizeof(uint32_t) <= offsetof(Workspace, loose_peaks));

inline constexpr size_t kBytesWithoutDraws = offsetof(Workspace, drawn);

__device__ __forceinline__ Workspace& Shared() {
  return *static_cast<Workspace*>(DynamicSharedMemory());
}

// Leaves the row where later passes look for it. That falls to a warp with nothing else to prepare.
__device__ __forceinline__ void KeepRow(const Row& row) {
  if (threadIdx.x != kThreads - 64) return;
  Shared().row = row;
  Shared().claimed[0] = Shared().claimed[1] = 0;
}

}  // namespace logitd::cuda
