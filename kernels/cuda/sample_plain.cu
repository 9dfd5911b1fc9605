// One token a row and nothing else: the kernel of nearly every decoding step.
#include <cstdint>

#include "kernels/cuda/sample.cuh"

namespace logitd::cuda {
namespace {

template <typename Format>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    PlainSampleKernel(const __grid_constant__ SampleJob job) {
  const Slot slot = FindSlot(job.batch);
  if (slot.row < 0) return;
  const Reading reading = ReadForSampling<Format>(job, slot);
  if (!Team::IsLeader()) return;

  int64_t token = job.failed_token;
  if (reading.status == LOGITD_ROW_OK) {
    const float highest = reading.overview.highest;
    token = Shared().plan.Filters().IsGreedy()
                ? FindGreedy<Format>(highest)
                : Truncation<Format>(reading.overview)
                      .DrawToken({highest, rules::Purpose::kSample, 0}, reading.noise_is_bounded);
  }
  if (Thread() == 0) {
    rules::Put(job.tokens, slot.index, token);
    job.statuses[slot.index] = reading.status;
  }
}

}  // namespace

cudaError_t LaunchPlainSample(const SampleJob& job, cudaStream_t stream) {
  return WithFormat(job.batch.logits.dtype, [&]<typename Format>(Format) {
    return GridOf<PlainSampleKernel<Format>>(kBytesWithoutDraws)
        .Launch(&job, job.batch.slots, job.batch.RowBytes(), stream);
  });
}

}  // namespace logitd::cuda
