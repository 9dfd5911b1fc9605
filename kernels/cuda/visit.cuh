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

template <int N>
__device__ constexpr int CountOf(const float (&/*scores*/)[N]) {
  return N;
}

// Visits this warp's chunks id_at(0) to id_at(count - 1), each while the next ones load.
template <typename Format, typename Slots, typename IdAt, typename Visit>
__device__ __forceinline__ void VisitInTurn(Slots landing, int count, IdAt id_at, Visit visit) {
  const Row& row = Shared().row;
  const int32_t end = row.end;
  const uint4* chunks = row.chunks;
  const auto start = [&](int slot, int at) {
    const int32_t id = at < count ? id_at(at) : end;
    landing.Start(slot, chunks + id, id < end);
    EndCopyGroup();
    return id;
  };
  int32_t coming[Slots::kSlots];
#pragma unroll
  for (int slot = 0; slot < Slots::kSlots; ++slot) coming[slot] = start(slot, LaneId() + 32 * slot);
  const int32_t head = row.head;
  const bool has_overlay = row.overlay.mask.present || row.overlay.flip != 0;
#pragma unroll 1
  for (int at = LaneId(); at < count; at += 32) {
    const int slot = (at >> 5) % Slots::kSlots;
    const int32_t id = Pop(coming);
    const int32_t first_token = head + (id << Format::kChunkBits);
    MaskWindow window;
    if (has_overlay) window = {row.overlay.mask, first_token};
    WaitForCopyGroups<Slots::kSlots - 1>();
    Chunk chunk[] = {landing[slot]};
    coming[Slots::kSlots - 1] = start(slot, at + 32 * Slots::kSlots);
    if (has_overlay) ApplyOverlay<Format>(row.overlay, window.Bits(), chunk);
    float scores[Format::kPerChunk];
    Unpack<Format>(chunk[0], scores);
    if (id < end) visit(first_token, scores);
  }
}

// Visits this member's chunks whose summary reaches floor_from(token), which may rise with the
// token.
template <typename Format, typename Slots, typename FloorFrom, typename Visit>
__device__ __forceinline__ void VisitChunks(Slots landing, FloorFrom floor_from, Visit visit) {
  static_assert(kMaxSiftedByWarp >= 32 * Summaries::kPerOctet);
  const Row& row = Shared().row;
  const Summaries summaries(row);
  const int32_t octets = summaries.Octets();
  uint16_t* sifted = Shared().sifted[WarpId()];
  const bool takes_all = floor_from(row.length) <= rules::kLowest && !row.overlay.mask.present;
  // Neighbours go to different warps, since likely tokens come in runs, and a warp's lanes to
  // different banks.
  const int32_t own = 32 * ((WarpId() + LaneId()) % kWarps) + LaneId();
  int32_t base = takes_all ? octets : 0;
#pragma unroll 1
  do {
    int count = 0;
#pragma unroll 1
    for (; base < octets; base += kThreads) {
      const int32_t first = (base + own) * Summaries::kPerOctet;
      const float floor = floor_from(FirstToken<Format>(row, summaries.ChunkUnder(first, 0)));
      const uint32_t chosen = base + own < octets ? summaries.Reaching(base + own, floor) : 0;
      if (!__any_sync(kAllLanes, chosen != 0)) continue;
      const int reached = count + WarpRunningSum(__popc(chosen));
      const int total = __shfl_sync(kAllLanes, reached, 31);
      if (total > kMaxSiftedByWarp) break;
      ListBits(chosen, first, sifted + reached - __popc(chosen));
      count = total;
    }
    count <<= summaries.span_bits();
    if (takes_all) count = (row.end - row.begin + kThreads - 1) / kThreads * 32;
    if (count == 0) break;
    __syncwarp();
    VisitInTurn<Format>(
        landing, count,
        [&, first = row.begin + Thread()](int at) {
          return takes_all ? first + (at & ~31) * kWarps
                           : summaries.ChunkUnder(sifted[at >> summaries.span_bits()], at);
        },
        visit);
    __syncwarp();
  } while (base < octets);
}

// Where the tokens that still matter are: in the row, of which each member has a part, or in the
// list. Each member has a copy of that in an order of its own or, if it is split, its own tokens.
template <typename Format>
struct Source {
  int32_t listed = -1;
  bool is_split = false;

  __device__ bool IsListed() const { return listed >= 0; }
  // Whose visits add up to one of each token.
  __device__ Crew crew() const {
    return IsListed() && !is_split ? Crew::OfBlock() : Crew::OfTeam();
  }

  // Shows `visit` at least the tokens at or above floor_from(token). Of a row, it overwrites the
  // landing.
  template <typename Slots, typename FloorFrom, typename Visit>
  __device__ __forceinline__ void ForEachFrom(Slots landing, FloorFrom floor_from,
                                              Visit visit) const {
    const Workspace& shared = Shared();
    if (!IsListed()) {
      VisitChunks<Format>(landing, floor_from, visit);
      VisitEdits(shared.row.overlay, Thread(), visit);
    }
    const Entry* entries = IsListed() ? shared.list : shared.edges;
    ForThreads(IsListed() ? listed : shared.row.own_edges, [&](int32_t i) {
      const Entry entry = entries[i];
      float score[] = {entry.score};
      visit(entry.token, score);
    });
  }

  template <typename Slots, typename Visit>
  __device__ __forceinline__ void ForEach(Slots landing, float floor, Visit visit) const {
    ForEachFrom(
        landing, [floor](int32_t /*token*/) { return floor; }, visit);
  }
};

}  // namespace logitd::cuda
