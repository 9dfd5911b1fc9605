// What the steps of the full sample kernel leave for one another. In registers it would be spilled
// around each call between them, and a step would read the job itself through global memory.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/totals.cuh"
#include "kernels/cuda/tuning.h"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/arrays.h"
#include "kernels/rules/weight.h"

namespace logitd::cuda {

// The tokens at or above a floor.
template <typename Format>
struct TokenSet {
  Source<Format> source;
  float floor;
  float highest;
};

// The draft at a slot, where it has to be tested against q.
struct Draft {
  const void* q = nullptr;  // Null where it has not.
  int32_t q_dtype = 0;
  int32_t token = -1;  // -1 if it, or its own q, is not valid.
  float own_q = 0;
};

template <typename Format>
struct Notes {
  // From the job.
  int64_t slot;
  int64_t draws;
  int64_t failed_token;
  LogitdIntsOut tokens;
  int32_t* statuses;
  LogitdDetails details;

  // From before the read.
  rules::ListSpan named;
  bool wants_kept_set;
  bool wants_logprobs;
  rules::Scale logprob_scale;
  bool weighs_counts;  // For the logprobs' total.

  // Each warp's part of that total, unless this member's counts have not told it.
  bool needs_pass;
  WeightAndSurprise weights[kWarps];

  Draft draft;
  TokenSet<Format> kept;      // Above only a bound on the cut, if no output depends on that.
  double log_totals[kWarps];  // A copy for each warp of the leader.

  static __device__ Notes& Own() {
    static_assert(sizeof(Workspace) + sizeof(Notes) <= kMaxWorkspaceBytes);
    __shared__ alignas(Notes) char notes[sizeof(Notes)];
    return *reinterpret_cast<Notes*>(notes);
  }
};

}  // namespace logitd::cuda
