// TopK for any k: summarizes the row, then ranks it as the top logprobs are ranked.
#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/ranking.cuh"
#include "kernels/cuda/summarize.cuh"
#include "kernels/cuda/top_k.cuh"

namespace logitd::cuda {
namespace {

template <typename Format>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    LongTopKKernel(const __grid_constant__ LogitdTopKCall call) {
  const TopKRow<Format> top(call);
  Mail::AwaitTeam();
  const float highest = ReadRow<Format>(top.row()).highest;
  const int32_t found =
      Rank<Format>({}, top.k(), top.floor(), highest, call.sorted,
                   [&](int32_t place, int32_t token, float /*score*/) { top.Emit(place, token); });
  top.Finish(found, isnan(highest));
}

}  // namespace

cudaError_t LaunchLongTopK(const LogitdTopKCall& call, cudaStream_t stream) {
  return WithFormat(call.scores.dtype, [&]<typename Format>(Format) {
    return GridOf<LongTopKKernel<Format>>(kBytesWithoutDraws).Launch(&call, ShapeOf(call), stream);
  });
}

}  // namespace logitd::cuda
