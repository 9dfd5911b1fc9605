// One token a row and nothing else: the kernel of nearly every decoding step.
#include <cstdint>

#include "kernels/cuda/sample.cuh"

namespace logitd::cuda {
namespace {

template <typename Format>
__device__ __forceinline__ void Stagger(const Batch& batch) {
  const uint32_t multiprocessors = MultiprocessorCount();
  if (batch.slots <= 2 * multiprocessors || blockIdx.x - multiprocessors >= multiprocessors) return;
  const int64_t cycles = batch.vocabulary * sizeof(typename Format::Element) / 256 * kStaggerCycles;
  for (const int64_t start = clock64(); clock64() - start < cycles;) __nanosleep(200);
}

template <typename Format>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    PlainSampleKernel(const __grid_constant__ SampleJob job) {
  WaitForInputs(job.batch);
  Stagger<Format>(job.batch);
  Boards::Open();
  const Slot slot = FindSlot(job.batch);
  if (slot.row < 0) return;
  const auto [overview, status] = ReadForSampling<Format>(job, slot);

  int64_t token = job.failed_token;
  if (status == LOGITD_ROW_OK) {
    token = Shared().plan.is_greedy
                ? FindGreedy<Format>(overview.highest)
                : Truncation<Format>(overview).DrawToken(rules::Purpose::kSample, 0);
  }
  if (IsWriter()) {
    rules::Put(job.tokens, slot.index, token);
    job.statuses[slot.index] = status;
  }
  Crew::OfTeam().Sync();
}

}  // namespace

cudaError_t LaunchPlainSample(const SampleJob& job, cudaStream_t stream) {
  return WithFormat(job.batch.logits.dtype, [&]<typename Format>(Format) {
    return GridOf<PlainSampleKernel<Format>>(kBytesWithoutDraws).LaunchBatch(job, stream);
  });
}

}  // namespace logitd::cuda
