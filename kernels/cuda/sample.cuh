// What the sample kernels share: planning a row, and writing its one token.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/draw.cuh"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/plan.cuh"
#include "kernels/cuda/slot.cuh"
#include "kernels/cuda/summarize.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/truncation.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/noise.h"
#include "kernels/rules/parameters.h"

namespace logitd::cuda {

template <typename Format, Use kUse>
__device__ __forceinline__ Counting PlanSampling(const SampleJob& job, const Slot& slot, Row& row) {
  return MakePlan<Format, kUse>(job.batch, job.fields, slot, row, [&job](const Plan& plan) {
    return rules::DrawsFault(plan.fields[kDraws], job.draws) == nullptr &&
           plan.Wishes().Fault(job.details) == nullptr;
  });
}

__device__ __forceinline__ void PutToken(const SampleJob& job, int32_t status, int32_t token = -1) {
  if (!IsWriter()) return;
  const int64_t index = SlotIndex(job.batch);
  rules::Put(job.tokens, index, status == LOGITD_ROW_OK ? token : job.failed_token);
  job.statuses[index] = status;
}

}  // namespace logitd::cuda
