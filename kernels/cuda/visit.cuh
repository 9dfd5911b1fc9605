// Passes over a row's tokens after it has been summarized.
//
// A visitor is called as visit(first_token, scores), with an array of consecutive tokens' scores.
// It may be shown tokens that it did not ask for, so it makes its own comparison.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/landing.cuh"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/summaries.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/workspace.cuh"

namespace logitd::cuda {

// Visits this thread's chunks whose summary reaches the floor, each while the next ones load.
template <typename Format, typename Slots, typename Visit>
__device__ __forceinline__ void VisitChunks(Slots landing, float floor, Visit visit) {
  const Row& row = Shared().row;
#pragma unroll 1
  for (int32_t first = row.begin; first < row.end; first += kStretchChunks) {
    uint32_t slots = Summaries(row).Reaching(first, floor);
    if (slots == 0) continue;
    uint32_t unstarted = slots;
    const uint4* own = row.chunks + first + Thread();
    const auto start = [&](int place) {
      const bool is_wanted = unstarted != 0;
      landing.Start(place, own + TakeBit(unstarted) * kThreads, is_wanted);
      EndCopyGroup();
    };
#pragma unroll
    for (int place = 0; place < Slots::kSlots; ++place) start(place);
    const int32_t own_token = FirstToken<Format>(row, first + Thread());
    const bool has_overlay = row.overlay.mask.present || row.overlay.flip != 0;
#pragma unroll 1
    for (int place = 0; slots != 0; place = (place + 1) & (Slots::kSlots - 1)) {
      const int32_t first_token = own_token + TakeBit(slots) * kThreads * Format::kPerChunk;
      MaskWindow window;
      if (has_overlay) window = {row.overlay.mask, first_token};
      WaitForCopyGroups<Slots::kSlots - 1>();
      Chunk chunk[] = {landing[place]};
      start(place);
      if (has_overlay) ApplyOverlay<Format>(row.overlay, window.Bits(), chunk);
      float scores[Format::kPerChunk];
      Unpack<Format>(chunk[0], scores);
      visit(first_token, scores);
    }
  }
}

// Visits all this member's chunks, of a row with no overlay, with less ado for each.
template <typename Format, typename Visit>
__device__ __forceinline__ void VisitAllChunks(Visit visit) {
  const Row& row = Shared().row;
  const int32_t end = row.end;
  const uint4* chunks = row.chunks;
  const auto load = [&](int32_t id) {
    return id < end ? rules::BitCast<Chunk>(__ldg(chunks + id)) : ChunkOf(Format::kMinusInfinity);
  };
  Chunk coming[kLoadsInFlight];
#pragma unroll
  for (int i = 0; i < kLoadsInFlight; ++i) coming[i] = load(OwnChunk(row, 0, i));
#pragma unroll 1
  for (int32_t id = OwnChunk(row, 0); id < end;) {
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i, id += kThreads) {
      float scores[Format::kPerChunk];
      Unpack<Format>(coming[i], scores);
      coming[i] = load(id + kLoadsInFlight * kThreads);
      visit(FirstToken<Format>(row, id), scores);
    }
  }
}

// Where the tokens that still matter are: in the row, of which each member has a part, or in the
// list. Each member has a copy of that in an order of its own.
template <typename Format>
struct Source {
  int32_t listed = -1;

  __device__ bool IsListed() const { return listed >= 0; }
  // Whose visits add up to one of each token.
  __device__ Crew crew() const { return IsListed() ? Crew::OfBlock() : Crew::OfTeam(); }

  // Shows `visit` at least the tokens at or above the floor. Of a row, it overwrites the landing.
  // If it kMayTakeAll, a visitor is short, and does not mind -inf past the row's end.
  template <bool kMayTakeAll = false, typename Slots, typename Visit>
  __device__ __forceinline__ void ForEach(Slots landing, float floor, Visit visit) const {
    const Workspace& shared = Shared();
    if (kMayTakeAll && !IsListed() && floor == rules::kLowest && !shared.row.overlay.mask.present) {
      VisitAllChunks<Format>(visit);
    } else if (!IsListed()) {
      VisitChunks<Format>(landing, floor, visit);
      VisitEdits(shared.row.overlay, Thread(), visit);
    }
    const Entry* entries = IsListed() ? shared.list : shared.edges;
    ForThreads(IsListed() ? listed : shared.row.own_edges, [&](int32_t i) {
      const Entry entry = entries[i];
      float score[] = {entry.score};
      visit(entry.token, score);
    });
  }
};

}  // namespace logitd::cuda
