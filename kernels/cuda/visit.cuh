// Passes over a row's tokens after it has been summarized.
//
// A visitor is called as visit(first_token, scores), with an array of consecutive tokens' scores.
// It may be shown tokens that it did not ask for, so it makes its own comparison.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/landing.cuh"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/workspace.cuh"

namespace logitd::cuda {

template <int N>
__device__ constexpr int CountOf(const float (&/*scores*/)[N]) {
  return N;
}

// Visits this member's chunks under each summary that wanted(first_token, highest) accepts.
template <typename Format, typename Slots, typename Wanted, typename Visit>
__device__ __forceinline__ void VisitChunks(Slots landing, Wanted wanted, Visit visit) {
  Workspace& shared = Shared();
  const Row& row = shared.row;
  const int32_t begin = row.begin;
  const int span_bits = row.span_bits;
  uint16_t* sifted = shared.sifted[WarpId()];

  // Sift. Neighbouring summaries go to different warps, since likely tokens come in runs, and a
  // warp's lanes to different banks.
  const int own = 32 * ((WarpId() + LaneId()) % kWarps) + LaneId();
  const int32_t summaries = row.Summaries();
  int count = 0;
#pragma unroll 1
  for (int32_t base = 0; base < summaries; base += kThreads) {
    const int32_t index = min(base + own, summaries - 1);
    const int32_t first_token = FirstToken<Format>(row, begin + (index << span_bits));
    const bool is_wanted = wanted(first_token, shared.summaries[index]) && base + own < summaries;
    const uint32_t lanes = __ballot_sync(kAllLanes, is_wanted);
    if (is_wanted)
      sifted[count + __popc(lanes & ((1U << LaneId()) - 1))] = static_cast<uint16_t>(index);
    count += __popc(lanes);
  }
  __syncwarp();

  // Visit each chunk while the next ones load.
  const int32_t end = row.end;
  const int chunk_count = count << span_bits;
  const auto id_at = [&](int at) {
    return begin + (sifted[at >> span_bits] << span_bits) + (at & ((1 << span_bits) - 1));
  };
  const uint4* chunks = row.chunks;
  const auto start = [&](int slot, int at) {
    if (at < chunk_count) {
      const int32_t id = id_at(at);
      landing.Start(slot, chunks + id, id < end);
    }
    EndCopyGroup();
  };
  if (count == 0) return;
#pragma unroll
  for (int slot = 0; slot < Slots::kSlots; ++slot) start(slot, LaneId() + 32 * slot);
  const int32_t head = row.head;
  const bool has_overlay = row.overlay.mask.present || row.overlay.flip != 0;
#pragma unroll 1
  for (int at = LaneId(); at < chunk_count; at += 32) {
    const int slot = (at >> 5) % Slots::kSlots;
    const int32_t id = id_at(at);
    uint32_t allowed[] = {0};
    if (has_overlay) allowed[0] = MaskOfChunk<Format>(row, id);
    WaitForCopyGroups<Slots::kSlots - 1>();
    Chunk chunk[] = {landing[slot]};
    start(slot, at + 32 * Slots::kSlots);
    if (has_overlay) ApplyOverlay<Format>(row.overlay, allowed, chunk);
    float scores[Format::kPerChunk];
    Unpack<Format>(chunk[0], scores);
    if (id < end) visit(head + (id << Format::kChunkBits), scores);
  }
  __syncwarp();
}

// Where the tokens that still matter are: in the row, of which each member has a part, or in the
// list, of which each has a copy in an order of its own.
template <typename Format>
struct Source {
  int32_t listed = -1;

  __device__ bool IsListed() const { return listed >= 0; }
  // Whose visits add up to one of each token.
  __device__ Crew crew() const { return IsListed() ? Crew::OfBlock() : Crew::OfTeam(); }

  // Of a row, visits the loose tokens and the chunks whose summary is wanted, and overwrites the
  // landing.
  template <typename Slots, typename Wanted, typename Visit>
  __device__ __forceinline__ void ForWanted(Slots landing, Wanted wanted, Visit visit) const {
    const Workspace& shared = Shared();
    if (!IsListed()) {
      VisitChunks<Format>(landing, wanted, visit);
      VisitEdits(shared.row.overlay, Thread(), visit);
    }
    const Entry* entries = IsListed() ? shared.list : shared.edges;
    ForThreads(IsListed() ? listed : shared.row.own_edges, [&](int32_t i) {
      const Entry entry = entries[i];
      float score[] = {entry.score};
      visit(entry.token, score);
    });
  }

  // Shows `visit` at least the tokens at or above `floor`.
  template <typename Slots, typename Visit>
  __device__ __forceinline__ void ForEach(Slots landing, float floor, Visit visit) const {
    ForWanted(
        landing, [floor](int32_t /*first_token*/, float highest) { return highest >= floor; },
        visit);
  }
};

// Bit i is test(first_token + i, scores[i]).
template <int N, typename Test>
__device__ __forceinline__ uint32_t Choose(int32_t first_token, const float (&scores)[N],
                                           Test test) {
  uint32_t chosen = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (test(first_token + i, scores[i])) chosen |= 1U << i;
  }
  return chosen;
}

}  // namespace logitd::cuda
