// How a team starts on its slot's row. What comes before the first load needs none of the call's
// inputs, and so overlaps the end of the kernel ahead.
#pragma once

#include <cstdint>

#include "kernels/cuda/jobs.h"
#include "kernels/cuda/mail.cuh"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/slot.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/cuda/tuning.h"

namespace logitd::cuda {

__device__ __forceinline__ void Stagger(const Row& row) {
  const uint32_t blocks = gridDim.x * Team::Size();
  // Asking for the number of multiprocessors would delay a small batch's first loads.
  if (blocks <= kMaxBlocksInStep) [[likely]]
    return;
  const uint32_t multiprocessors = MultiprocessorCount();
  if (blocks <= 2 * multiprocessors ||
      Team::Index() * Team::Size() - multiprocessors >= multiprocessors)
    return;
  const int32_t cycles = (row.end - row.begin) / (256 / sizeof(Chunk)) * kStaggerCycles;
  for (const int64_t start = clock64(); clock64() - start < cycles;) __nanosleep(200);
}

// Starts the first read. The row has no overlay yet.
template <typename Format, bool kStaggers = false>
__device__ __forceinline__ Row StartRow(const Batch& batch, const Slot& slot) {
  constexpr int kWordsPerSector = 8;
  const Row row = MakeRow<Format>(RowData<Format>(batch.logits, slot.row), batch.vocabulary);
  WaitForInputs(batch);
  if (kStaggers) Stagger(row);
  StartReading<Format>(row);
  // The row's mask is most likely this one, and an index would take as long to come as it does.
  if (const LogitdBitmask& masks = batch.bitmask; masks.masks > 0) {
    const int32_t word = (FirstToken<Format>(row, row.begin) >> 5) + Thread() * kWordsPerSector;
    if (word < masks.width && word <= FirstToken<Format>(row, row.end) >> 5 &&
        (masks.index.data == nullptr || Team::Size() > 1)) {
      PrefetchToL2(masks.words + min(int64_t{slot.row}, masks.masks - 1) * masks.row_stride + word);
    }
  }
  Mail::Open();
  return row;
}

}  // namespace logitd::cuda
