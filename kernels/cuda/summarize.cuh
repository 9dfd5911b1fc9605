// The one read of a row. It leaves each member with the summaries and peaks of its slice, and all
// of them with the row's highest score and, if asked, bounds on a filter's cut. Later steps read
// again only where a summary says they must.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/bounds.cuh"
#include "kernels/cuda/fine_bins.cuh"
#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/summaries.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/cuts.h"
#include "kernels/rules/number.h"

namespace logitd::cuda {

// Whether the row is counted in the fine bins: to bound a filter's cut, or only for the caller.
enum class Counting { kNone, kTopP, kTopK, kForCaller };

struct Overview {
  float highest;  // NaN if any score is.
  Counting counting;
  Bounds bounds;
};

template <typename Format>
__device__ __forceinline__ void ForbidNans(Chunk& chunk) {
  uint32_t numbers = 0;
#pragma unroll
  for (int i = 0; i < Format::kPerChunk; ++i)
    numbers |= isnan(Format::Score(chunk, i)) ? 0 : 1U << i;
  Format::Keep(numbers, chunk);
}

// The highest of the threads' highest scores, and the lowest that is allowed, as order keys.
struct Extremes {
  uint32_t highest;
  uint32_t lowest;

  __device__ Extremes OfWarp() const {
    return {WarpReduce<Highest>(highest), WarpReduce<Lowest>(lowest)};
  }
};

struct IgnoreCounts {
  __device__ void operator()(float /*highest*/) const {}
};

// Follows StartReading. NaN is an error, unless kNanIsForbidden makes it count as -inf. Counting
// needs the plan's fields, and calls use_counts(highest) while the bins hold this member's counts.
template <typename Format, bool kNanIsForbidden = false, typename UseCounts = IgnoreCounts>
__device__ __forceinline__ Overview ReadRow(const Row& row, Counting counting = Counting::kNone,
                                            UseCounts use_counts = {}) {
  Workspace& shared = Shared();
  const bool counts = counting != Counting::kNone;
  const Lookup<Format> own_edge = OwnEdge<Format>(row);
  KeepRow(row);
  if (Thread() < kCoarseBins) shared.coarse_bins[Thread()] = 0;
  if (counts) FineHistogram::Clear();

  // The chunks.
  float highest = -rules::kInfinity;
  Chunk peaks[kPeakChunks<Format>];
#pragma unroll
  for (Chunk& peak : peaks) peak = ChunkOf(Format::kMinusInfinity);
  const Summaries summaries(row);
  ForEachTile<Format>(row, [&](int tile, Chunk(&chunks)[kTileSlots]) {
#pragma unroll
    for (int i = 0; i < kTileSlots; ++i) {
      if (kNanIsForbidden && isnan(Format::HighestOrNan(chunks[i]))) ForbidNans<Format>(chunks[i]);
      Format::Raise(peaks[i % kPeakChunks<Format>], chunks[i]);
    }
    highest = MaxOrNan(highest, summaries.Add<Format>(tile, chunks));
    if (!counts) return;
#pragma unroll
    for (const Chunk& chunk : chunks) {
      if (Format::HighestOrNan(chunk) >= rules::kLowest) LogitBins<Format>::Count(chunk);
    }
  });

  // The loose tokens.
  float loose_peak = -rules::kInfinity;
  const auto add_loose = [&](int32_t /*token*/, const float(&score)[1]) {
    loose_peak = fmaxf(loose_peak, score[0]);
    highest = MaxOrNan(highest, kNanIsForbidden ? loose_peak : score[0]);
    if (counts) LogitBins<Format>::Count(score[0]);
  };
  if (EdgeIndex() < row.own_edges) {
    const Entry edge = own_edge.Get(row);
    shared.edges[EdgeIndex()] = edge;
    add_loose(edge.token, {edge.score});
  }
  VisitEdits(row.overlay, Thread(), add_loose);
  shared.loose_peaks[Thread()] = loose_peak;
  // The fine bins cover the peaks' place, so those wait in the landing.
#pragma unroll
  for (int i = 0; i < kPeakChunks<Format>; ++i)
    (counts ? InList()[i] : shared.peaks[i][Thread()]) = peaks[i];

  // The team's.
  const uint32_t key = rules::OrderKey(highest);
  const Extremes own{key, highest >= rules::kLowest ? key : ~0U};
  const Extremes all = Exchange(Crew::OfTeam(), own.OfWarp(), [](const Posts<Extremes>& posts) {
    return posts.OwnOr({0, ~0U}).OfWarp();
  });
  if (LaneId() == 0) shared.lowest_peaks[WarpId()] = rules::FromOrderKey(all.lowest);
  __syncwarp();
  Overview overview{rules::FromOrderKey(all.highest), counting};
  if (counts) {
    use_counts(overview.highest);
    const rules::Filters filters = shared.plan.Filters();
    if (counting == Counting::kTopK) overview.bounds = BoundByCount<Format>(shared.plan.top_k);
    if (counting == Counting::kTopP) {
      overview.bounds =
          BoundNucleus<Format>(overview.highest, rules::FilterTemperature(filters), filters.top_p);
    }
#pragma unroll
    for (int i = 0; i < kPeakChunks<Format>; ++i) shared.peaks[i][Thread()] = InList()[i];
  }
  return overview;
}

}  // namespace logitd::cuda
