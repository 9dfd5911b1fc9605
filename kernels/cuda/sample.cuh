// What the two sample kernels share: opening and reading a row.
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

struct Reading {
  Overview overview;
  int32_t status;
};

// Follows StartRow.
template <typename Format>
__device__ __forceinline__ Reading ReadForSampling(const SampleJob& job, const Slot& slot,
                                                   Row row) {
  MakePlan(job.batch, job.fields, slot, row, [&](const Plan& plan) {
    return rules::DrawsFault(plan.fields[kDraws], job.draws) == nullptr &&
           plan.Wishes().Fault(job.details) == nullptr;
  });
  const Plan& plan = Shared().plan;
  const rules::Filters filters = plan.Filters();
  const float rate =
      WeighsWholeRow(filters, row.length) ? RoughRate(rules::FilterTemperature(filters)) : 0;
  const Overview overview = ReadRow<Format>(row, rate);
  return {overview, plan.valid ? overview.Status() : LOGITD_ROW_INVALID};
}

}  // namespace logitd::cuda
