// TopK for any row and k: summarizes the row, then ranks it as the top logprobs are ranked.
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
    StreamedTopKKernel(const __grid_constant__ LogitdTopKCall call) {
  Boards::Open();
  const TopKRow<Format> top(call);
  const Row row = top.Open();
  StartReading<Format>(row);
  const float highest = ReadRow<Format>(row, 0).highest;
  const int32_t found = Rank<Format>(
      {}, top.k(), top.floor(), highest, call.sorted,
      [&](int32_t place, int32_t token, float score) { top.Emit(place, token, score); });
  Crew::OfTeam().Sync();
  if (Team::IsLeader()) top.Finish(found, isnan(highest));
}

}  // namespace

cudaError_t LaunchStreamedTopK(const LogitdTopKCall& call, cudaStream_t stream) {
  const LogitdMatrix& scores = call.scores;
  const Shape shape = ShapeOf(scores.rows, scores.columns * rules::ElementBytes(scores.dtype));
  return WithFormat(scores.dtype, [&]<typename Format>(Format) {
    return GridOf<StreamedTopKKernel<Format>>(kBytesWithoutDraws).Launch(&call, shape, stream);
  });
}

}  // namespace logitd::cuda
