// Filter: finds a row's cut, and writes the row. Only the chunks that hold a kept token are read
// twice.
#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/filter_output.cuh"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/plan.cuh"
#include "kernels/cuda/slot.cuh"
#include "kernels/cuda/summarize.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/totals.cuh"
#include "kernels/cuda/truncation.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/rules/probability.h"

namespace logitd::cuda {
namespace {

template <typename Format>
__device__ __forceinline__ Decision Decide(const FilterJob& job, const Overview& overview) {
  const Plan& plan = Shared().plan;
  const int32_t status = StatusOf(plan.valid, overview.highest);
  if (IsWriter()) job.statuses[SlotIndex(job.batch)] = status;
  if (status != LOGITD_ROW_OK) return {.cut = NAN};

  Truncation<Format, Use::kCut> truncation(overview);
  truncation.ApplyTopP();
  Decision decision{.cut = truncation.cut(), .scale = plan.draw_scale.At(overview.highest)};
  if (job.processed) {
    decision.log_total =
        rules::LogTotal(TotalWeight(truncation.source(), decision.cut, decision.scale));
  }
  return decision;
}

template <typename Format>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    FilterKernel(const __grid_constant__ FilterJob job) {
  const Slot slot = OpenSlot(job.batch);
  // Bounds on top-p's cut are of no use here unless they meet.
  const Overview overview =
      ReadAndPlan<Format>(job.batch, job.fields, slot, StartRow<Format>(job.batch, slot),
                          FineBins<Format>::kIsExact, [](const Plan&) { return true; });
  const Decision decision = Decide<Format>(job, overview);

  // Nobody reads another's edits after this.
  const Row row = Shared().row;
  if (row.overlay.edit_count > 0) Crew::OfTeam().Sync();
  Writer<Format>(job, row).Write(decision);
}

}  // namespace

cudaError_t LaunchFilter(const FilterJob& job, cudaStream_t stream) {
  return WithFormat(job.batch.logits.dtype, [&]<typename Format>(Format) {
    return GridOf<FilterKernel<Format>>(kBytesWithoutDraws).LaunchBatch(job, stream);
  });
}

}  // namespace logitd::cuda
