// Passes over a row's tokens after it has been summarized.
//
// A visitor is called as visit(first_token, scores), with an array of consecutive tokens' scores.
// It may be shown tokens that it did not ask for, so it makes its own comparison.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/workspace.cuh"

namespace logitd::cuda {

template <int N>
__device__ constexpr int CountOf(const float (&/*scores*/)[N]) {
  return N;
}

// Visits this member's chunks under each summary that wanted(first_token, highest) accepts.
template <typename Format, typename Wanted, typename Visit>
__device__ __forceinline__ void VisitChunks(Wanted wanted, Visit visit) {
  Workspace& shared = Shared();
  const Row row = shared.row;
  uint16_t* sifted = shared.sifted[WarpId()];

  // Sift. Neighbouring summaries go to different warps, since likely tokens come in runs, and a
  // warp's lanes to different banks.
  const int own = 32 * ((WarpId() + LaneId()) % kWarps) + LaneId();
  const int32_t summaries = row.Summaries();
  int count = 0;
#pragma unroll 1
  for (int32_t base = 0; base < summaries; base += kThreads) {
    const int32_t index = base + own;
    const int32_t chunk = row.begin + (index << row.span_bits);
    const bool is_wanted =
        index < summaries && wanted(FirstToken<Format>(row, chunk), shared.summaries[index]);
    const uint32_t lanes = __ballot_sync(kAllLanes, is_wanted);
    if (is_wanted) {
      PrefetchToL2(row.chunks + chunk);
      sifted[count + __popc(lanes & ((1U << LaneId()) - 1))] = static_cast<uint16_t>(index);
    }
    count += __popc(lanes);
  }
  __syncwarp();

  // Visit each chunk while the next one loads.
  const int chunk_count = count << row.span_bits;
  if (LaneId() < chunk_count) {
    const auto fetch = [&](int at) {
      const int32_t first =
          at < chunk_count ? row.begin + (sifted[at >> row.span_bits] << row.span_bits) : row.end;
      return Fetch<Format, 1>(row, {first + (at & ((1 << row.span_bits) - 1))});
    };
    Fetch<Format, 1> next = fetch(LaneId());
#pragma unroll 1
    for (int at = LaneId(); at < chunk_count; at += 32) {
      const Fetch<Format, 1> current = next;
      next = fetch(at + 32);
      Chunk chunk[1];
      current.Take(row, chunk);
      float scores[Format::kPerChunk];
      Unpack<Format>(chunk[0], scores);
      if (current.id() < row.end) visit(FirstToken<Format>(row, current.id()), scores);
    }
  }
  __syncwarp();
}

// Calls visit(id, chunk) for every chunk of this member's slice. One that wanted(id) refuses is not
// read, and is all -inf.
template <typename Format, typename Wanted, typename Visit>
__device__ __forceinline__ void VisitSlice(const Row& row, Wanted wanted, Visit visit) {
#pragma unroll 1
  for (int32_t base = row.begin + Thread(); base < row.end; base += kThreads * kLoadsInFlight) {
    int32_t ids[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int32_t id = base + i * kThreads;
      ids[i] = id < row.end && wanted(id) ? id : row.end;
    }
    Chunk chunks[kLoadsInFlight];
    Fetch<Format, kLoadsInFlight>(row, ids).Take(row, chunks);
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (const int32_t id = base + i * kThreads; id < row.end) visit(id, chunks[i]);
    }
  }
}

// Where the tokens that still matter are: in the row, of which each member has a part, or in the
// list, of which each has a copy in an order of its own.
template <typename Format>
struct Source {
  int32_t listed = -1;

  __device__ bool IsListed() const { return listed >= 0; }
  // Whose visits add up to one of each token.
  __device__ Crew crew() const { return IsListed() ? Crew::OfBlock() : Crew::OfTeam(); }

  // Of a row, visits the loose tokens and the chunks whose summary is wanted.
  template <typename Wanted, typename Visit>
  __device__ __forceinline__ void ForWanted(Wanted wanted, Visit visit) const {
    const Workspace& shared = Shared();
    if (!IsListed()) {
      VisitChunks<Format>(wanted, visit);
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
  template <typename Visit>
  __device__ __forceinline__ void ForEach(float floor, Visit visit) const {
    ForWanted([floor](int32_t /*first_token*/, float highest) { return highest >= floor; }, visit);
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
