// TopK: the k highest scores of each ragged row.
#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/ranking.cuh"
#include "kernels/cuda/summarize.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/rules/arrays.h"
#include "kernels/rules/parameters.h"

namespace logitd::cuda {
namespace {

// The index of a row's length, or -1 if the repeats end before that row. Needs the whole block.
__device__ __forceinline__ int64_t SequenceOf(const LogitdTopKCall& call, int32_t row) {
  if (call.repeats.data == nullptr) return row;
  int32_t earlier_rows = 0;
  for (int64_t base = 0; base < call.sequences; base += kThreads) {
    const int64_t sequence = base + Thread();
    const int64_t given = sequence < call.sequences ? rules::At(call.repeats, sequence) : 0;
    const auto repeats =
        static_cast<int32_t>(rules::Min(rules::Max<int64_t>(given, 0), call.scores.rows));
    int32_t total = 0;
    const int32_t first_row = earlier_rows + BlockPrefixSum(repeats, total);
    earlier_rows += total;
    if (row < earlier_rows)
      return Share(Crew::OfBlock(), row >= first_row && row < first_row + repeats, sequence);
    __syncthreads();
  }
  return -1;
}

template <typename Format>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    TopKKernel(const __grid_constant__ LogitdTopKCall call) {
  const int32_t row_index = Team::Index();
  Boards::Open();
  const int64_t sequence = SequenceOf(call, row_index);
  rules::Selection selection{.k = -1};
  if (sequence >= 0) selection = rules::SelectionFor(call, row_index, sequence);
  const bool valid = selection.Fault(call) == nullptr;
  const auto k = static_cast<int32_t>(valid ? selection.k : 0);
  const auto length = static_cast<int32_t>(valid ? selection.length : 0);
  const float sign = call.lowest_first ? -1.0F : 1.0F;

  Row row = MakeRow<Format>(RowData<Format>(call.scores, row_index), length);
  row.overlay.flip = call.lowest_first ? Format::kSigns : 0;
  StartReading<Format>(row);
  const float highest = ReadRow<Format>(row, 0).highest;

  int32_t* indices = call.indices + row_index * call.width;
  float* values = call.values != nullptr ? call.values + row_index * call.width : nullptr;
  float floor = -rules::kInfinity;
  if (selection.has_threshold) {
    const float threshold = sign * selection.threshold;
    floor = threshold < highest ? rules::NextAbove(threshold) : NAN;
  }
  const int32_t found = Rank<Format>(
      {}, min(k, length), floor, highest, call.sorted,
      [&](int32_t place, int32_t token, float score) {
        indices[place] = token;
        // A rank key has lost the sign of a zero.
        if (values != nullptr) {
          values[place] =
              score != 0 ? sign * score : Format::Score(Elements<Format>(Shared().row)[token]);
        }
      });
  Crew::OfTeam().Sync();
  if (!Team::IsLeader()) return;
  for (int32_t place = found + Thread(); place < call.width; place += kThreads) {
    indices[place] = call.fill;
    if (values != nullptr) values[place] = sign * -rules::kInfinity;
  }
  if (Thread() == 0) {
    call.statuses[row_index] =
        valid ? (isnan(highest) ? LOGITD_ROW_NAN : LOGITD_ROW_OK) : LOGITD_ROW_INVALID;
  }
}

}  // namespace

cudaError_t LaunchTopK(const LogitdTopKCall& call, cudaStream_t stream) {
  const LogitdMatrix& scores = call.scores;
  return WithFormat(scores.dtype, [&]<typename Format>(Format) {
    return GridOf<TopKKernel<Format>>(kBytesWithoutDraws)
        .Launch(&call, scores.rows, scores.columns * rules::ElementBytes(scores.dtype), stream);
  });
}

}  // namespace logitd::cuda
