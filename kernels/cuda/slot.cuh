// Which row a team works on, and what lies over its logits.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/rules/arrays.h"
#include "kernels/rules/noise.h"

namespace logitd::cuda {

struct Slot {
  int64_t index;
  int32_t owner;     // Whose parameters apply: the row, or its chain.
  int32_t row;       // Of the logits; -1 past the end of a chain, or of the logits.
  int32_t position;  // In its chain.
};

// The first row of logits of a chain. Needs the whole block.
__device__ __forceinline__ int64_t FirstRowOfChain(const LogitdLists& drafts, int32_t positions,
                                                   int32_t chain) {
  if (drafts.lengths.data == nullptr && drafts.present == nullptr) {
    return int64_t{chain} * positions;
  }
  uint64_t rows = 0;
  ForThreads(chain, [&](int32_t earlier) { rows += rules::SpanFor(drafts, earlier).length + 1; });
  return static_cast<int64_t>(Reduce<Add>(Crew::OfBlock(), rows));
}

__device__ __forceinline__ int64_t SlotIndex(const Batch& batch) {
  return batch.first_slot + Team::Index();
}

__device__ __forceinline__ Slot FindSlotInChain(const Batch& batch) {
  const int64_t index = SlotIndex(batch);
  const auto chain = static_cast<int32_t>(index / batch.positions);
  const auto position = static_cast<int32_t>(index - int64_t{chain} * batch.positions);
  const int64_t row = FirstRowOfChain(batch.drafts, batch.positions, chain) + position;
  const bool exists =
      position <= rules::SpanFor(batch.drafts, chain).length && row < batch.logits.rows;
  return {index, chain, exists ? static_cast<int32_t>(row) : -1, position};
}

__device__ __forceinline__ Slot SlotOfRow(const Batch& batch) {
  const int64_t index = SlotIndex(batch);
  return {index, static_cast<int32_t>(index), static_cast<int32_t>(index), 0};
}

// For a kernel that follows the edit kernel, if the batch has one. That one has already waited for
// the call's inputs, so then only the overlay is still to come.
__device__ __forceinline__ void WaitForInputs(const Batch& batch) {
  if (batch.edits.data == nullptr) WaitForKernelAhead();
}

// How a sample kernel begins. Unless its slots are in chains, it need not yet wait for its inputs.
__device__ __forceinline__ Slot OpenSlot(const Batch& batch) {
  OpenBlock();
  if (batch.positions == 0) [[likely]]
    return SlotOfRow(batch);
  WaitForInputs(batch);
  AdmitKernelBehind();
  return FindSlotInChain(batch);
}

__device__ __forceinline__ rules::Coordinates CoordinatesOf(const Slot& slot, int64_t seed,
                                                            int64_t offset, int64_t stream,
                                                            bool has_own_seed = false,
                                                            bool has_own_stream = false) {
  return {.seed = static_cast<uint64_t>(seed),
          .offset = static_cast<uint64_t>(offset) + slot.position,
          .stream = rules::StreamOf(slot.owner, stream, has_own_stream, has_own_seed)};
}

// This team's part of the EditScratch.
struct SlotEdits {
  EditHeader* header;
  int32_t* mask;
  Entry* entries;

  __device__ explicit SlotEdits(const EditScratch& scratch)
      : header(reinterpret_cast<EditHeader*>(scratch.data + Team::Index() * scratch.slot_bytes)),
        mask(reinterpret_cast<int32_t*>(header + 1)),
        entries(reinterpret_cast<Entry*>(mask + scratch.mask_words)) {}
};

// The mask is not valid if any of the row's lists is not.
__device__ __forceinline__ Overlay OverlayOf(const Batch& batch, const Slot& slot) {
  Overlay overlay{.mask = rules::MaskFor(batch.bitmask, slot.row)};
  if (batch.edits.data == nullptr) return overlay;
  WaitForKernelAhead();
  const SlotEdits edits(batch.edits);
  const EditHeader header = *edits.header;
  const bool valid = overlay.mask.valid && header.valid;
  if (header.has_mask) {
    overlay = {.mask = {.words = edits.mask, .width = batch.edits.mask_words, .present = true},
               .edits = edits.entries,
               .edit_count = header.entries};
  }
  overlay.mask.valid = valid;
  return overlay;
}

}  // namespace logitd::cuda
