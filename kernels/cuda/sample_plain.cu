// One token a row and nothing else: the kernel of nearly every decoding step.
#include <cstdint>

#include "kernels/cuda/sample.cuh"

namespace logitd::cuda {
namespace {

template <typename Format>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    PlainSampleKernel(const __grid_constant__ SampleJob job) {
  const Slot slot = OpenSlot(job.batch);
  if (slot.row < 0) return;
  Row row = StartRow<Format, /*kStaggers=*/true>(job.batch, slot);
  const Counting counting = PlanSampling<Format, Use::kOneDraw>(job, slot, row);
  const Overview overview = ReadRow<Format>(row, counting);
  const int32_t status = StatusOf(Shared().plan.valid, overview.highest);
  if (status != LOGITD_ROW_OK) [[unlikely]]
    return PutToken(job, status);
  PutToken(job, LOGITD_ROW_OK,
           Shared().plan.is_greedy
               ? FindGreedy<Format>(overview.highest)
               : Truncation<Format, Use::kOneDraw>(overview).DrawToken(rules::Purpose::kSample, 0));
}

}  // namespace

cudaError_t LaunchPlainSample(const SampleJob& job, cudaStream_t stream) {
  return WithFormat(job.batch.logits.dtype, [&]<typename Format>(Format) {
    return GridOf<PlainSampleKernel<Format>>(kBytesWithoutDraws).LaunchBatch(job, stream);
  });
}

}  // namespace logitd::cuda
