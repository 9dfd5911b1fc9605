// One token a row and nothing else: the kernel of nearly every decoding step.
#include <cstdint>

#include "kernels/cuda/sample.cuh"
#include "kernels/cuda/untruncated.cuh"

namespace logitd::cuda {
namespace {

template <typename Format>
__device__ __forceinline__ void Stagger(const Batch& batch) {
  if (Team::Size() > 1) return;
  const uint32_t multiprocessors = MultiprocessorCount();
  if (batch.slots <= 2 * multiprocessors || blockIdx.x - multiprocessors >= multiprocessors) return;
  WaitForInputs(batch);
  const int64_t cycles = batch.vocabulary * sizeof(typename Format::Element) / 256 * kStaggerCycles;
  for (const int64_t start = clock64(); clock64() - start < cycles;) __nanosleep(200);
}

template <typename Format>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    PlainSampleKernel(const __grid_constant__ SampleJob job) {
  const Slot slot = OpenSlot(job.batch);
  if (slot.row < 0) return;
  Stagger<Format>(job.batch);

  const auto finish = [&](int64_t token, int32_t status) {
    if (!IsWriter()) return;
    const int64_t index = SlotIndex(job.batch);
    rules::Put(job.tokens, index, token);
    job.statuses[index] = status;
  };

  const Row row = StartRow<Format>(job.batch, slot);
  if (job.is_untruncated) {
    const int32_t token = SampleUntruncated<Format>(job, slot, row);
    if (token >= 0) [[likely]]
      return finish(token, LOGITD_ROW_OK);
    StartReading<Format>(row);
  }
  const auto [overview, status] = ReadForSampling<Format>(job, slot, row);
  if (status != LOGITD_ROW_OK) [[unlikely]]
    return finish(job.failed_token, status);
  finish(Shared().plan.is_greedy
             ? FindGreedy<Format>(overview.highest)
             : Truncation<Format, Use::kOneDraw>(overview).DrawToken(rules::Purpose::kSample, 0),
         LOGITD_ROW_OK);
}

}  // namespace

cudaError_t LaunchPlainSample(const SampleJob& job, cudaStream_t stream) {
  return WithFormat(job.batch.logits.dtype, [&]<typename Format>(Format) {
    return GridOf<PlainSampleKernel<Format>>(kBytesWithoutDraws).LaunchBatch(job, stream);
  });
}

}  // namespace logitd::cuda
