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

// Each step ends by calling the next, and so keeps nothing across that call.
template <typename Format>
__device__ __noinline__ void Write(Target target, Decision decision) {
  // Nobody reads another's edits after this.
  const Row row = Shared().row;
  if (row.overlay.edit_count > 0) Crew::OfTeam().Sync();
  Writer<Format>(target, row).Write(decision);
}

template <typename Format>
__device__ __noinline__ void Complete(Target target, Truncation<Format, Use::kCut> truncation,
                                      float highest) {
  truncation.Complete();
  Decision decision{.cut = truncation.cut(), .scale = Shared().plan.draw_scale.At(highest)};
  if (target.processed) {
    decision.log_total =
        rules::LogTotal(TotalWeight(truncation.source(), decision.cut, decision.scale));
  }
  Write<Format>(target, decision);
}

template <typename Format>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    FilterKernel(const __grid_constant__ FilterJob job) {
  OpenBlock();
  const Slot slot = SlotOfRow(job.batch);
  Row row = StartRow<Format, /*kStaggers=*/true>(job.batch, slot);
  const Counting counting = MakePlan<Format, Use::kCut>(job.batch, job.fields, slot, row,
                                                        [](const Plan&) { return true; });
  const Overview overview = ReadRow<Format>(row, counting);
  const int32_t status = StatusOf(Shared().plan.valid, overview.highest);
  if (IsWriter()) job.statuses[SlotIndex(job.batch)] = status;
  if (status != LOGITD_ROW_OK) [[unlikely]]
    return Write<Format>(TargetOf<Format>(job), {.cut = NAN});

  const Truncation<Format, Use::kCut> truncation(overview);
  const Target target = TargetOf<Format>(job);
  if (!truncation.IsComplete() || job.processed) [[unlikely]]
    return Complete(target, truncation, overview.highest);
  Write<Format>(target, {.cut = truncation.cut()});
}

}  // namespace

cudaError_t LaunchFilter(const FilterJob& job, cudaStream_t stream) {
  return WithFormat(job.batch.logits.dtype, [&]<typename Format>(Format) {
    return GridOf<FilterKernel<Format>>(kBytesWithoutDraws).LaunchBatch(job, stream);
  });
}

}  // namespace logitd::cuda
