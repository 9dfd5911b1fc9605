// Filter with nothing but a mask to apply: a row is written as it is read, and again if it fails.
#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/filter_output.cuh"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/slot.cuh"
#include "kernels/cuda/start.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/rules/arrays.h"

namespace logitd::cuda {
namespace {

template <typename Format>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    MaskKernel(const __grid_constant__ FilterJob job) {
  OpenBlock();
  const Slot slot = SlotOfRow(job.batch);
  Row row = StartRow<Format>(job.batch, slot);
  row.overlay.mask = rules::MaskFor(job.batch.bitmask, slot.row);
  const Writer<Format> writer(TargetOf<Format>(job), row);
  const Lookup<Format> own_edge = OwnEdge<Format>(row);
  Mail::AwaitTeam();
  Chunk peaks = ChunkOf(Format::kMinusInfinity);
  ForEachTile<Format>(row, [&](int tile, Chunk(&chunks)[kTileSlots]) {
#pragma unroll
    for (int i = 0; i < kTileSlots; ++i) {
      writer.PutChunk(OwnChunk(row, tile, i), chunks[i]);
      Format::Raise(peaks, chunks[i]);
    }
  });
  const Entry edge = own_edge.Get(row);
  if (EdgeIndex() < row.own_edges) writer.Put(edge.token, Format::BitsOf(edge.score));

  const float highest =
      HighestOf(Crew::OfTeam(), MaxOrNan(Format::HighestOrNan(peaks), edge.score));
  const int32_t status = StatusOf(row.overlay.mask.valid, highest);
  if (IsWriter()) job.statuses[slot.index] = status;
  writer.Blank(status == LOGITD_ROW_OK ? row.length : 0);
}

}  // namespace

cudaError_t LaunchMask(const FilterJob& job, cudaStream_t stream) {
  return WithFormat(job.batch.logits.dtype, [&]<typename Format>(Format) {
    return GridOf<MaskKernel<Format>>(offsetof(Workspace, shortlist))
        .LaunchBatch(job, stream, kQuietSplitting);
  });
}

}  // namespace logitd::cuda
