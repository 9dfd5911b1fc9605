// The one read of a row. It leaves each member with the summaries and peaks of its slice, and all
// of them with the row's highest score and, if asked, bounds on top-p's cut. Later steps read
// again only where a summary says they must.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/fine_bins.cuh"
#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/nucleus.cuh"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/summaries.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/cuts.h"
#include "kernels/rules/number.h"

namespace logitd::cuda {

struct Overview {
  float highest;  // NaN if any score is.
  Nucleus nucleus;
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

// Follows StartReading. NaN is an error, unless kNanIsForbidden makes it count as -inf. Bounding
// the nucleus needs the plan's fields.
template <typename Format, bool kNanIsForbidden = false>
__device__ __forceinline__ Overview ReadRow(const Row& row, bool bound_nucleus = false) {
  Workspace& shared = Shared();
  const Entry edge = OwnEdge<Format>(row, Thread());
  KeepRow(row);
  if (bound_nucleus) FineHistogram::Clear();

  // The chunks.
  float highest = -rules::kInfinity;
  Summarizer<Format> summarizer(row);
  Chunk peaks[kPeakChunks<Format>];
#pragma unroll
  for (Chunk& peak : peaks) peak = ChunkOf(Format::kMinusInfinity);
  ForEachTile<Format>(row, [&](int32_t /*first_id*/, Chunk(&chunks)[kTileSlots]) {
#pragma unroll
    for (int i = 0; i < kTileSlots; ++i) {
      if (kNanIsForbidden && isnan(Format::HighestOrNan(chunks[i]))) ForbidNans<Format>(chunks[i]);
      Format::Raise(peaks[i % kPeakChunks<Format>], chunks[i]);
    }
    highest = MaxOrNan(highest, summarizer.Add(chunks));
    if (!bound_nucleus) return;
#pragma unroll
    for (const Chunk& chunk : chunks) FineBins<Format>::Count(chunk);
  });

  // The loose tokens.
  float loose_peak = -rules::kInfinity;
  const auto add_loose = [&](int32_t /*token*/, const float(&score)[1]) {
    loose_peak = fmaxf(loose_peak, score[0]);
    highest = MaxOrNan(highest, kNanIsForbidden ? loose_peak : score[0]);
    if (bound_nucleus) FineBins<Format>::Count(score[0]);
  };
  if (Thread() < row.own_edges) {
    shared.edges[Thread()] = edge;
    add_loose(edge.token, {edge.score});
  }
  VisitEdits(row.overlay, Thread(), add_loose);
  shared.loose_peaks[Thread()] = loose_peak;
  // The fine bins cover the peaks' place, so those wait in the landing.
#pragma unroll
  for (int i = 0; i < kPeakChunks<Format>; ++i)
    (bound_nucleus ? InList()[i] : shared.peaks[i][Thread()]) = peaks[i];

  // The team's.
  const uint32_t key = rules::OrderKey(highest);
  const Extremes own{key, highest >= rules::kLowest ? key : ~0U};
  const Extremes all = Exchange(Crew::OfTeam(), own.OfWarp(), [](const Posts<Extremes>& posts) {
    return posts.OwnOr({0, ~0U}).OfWarp();
  });
  if (Thread() == 0) shared.lowest_peak = rules::FromOrderKey(all.lowest);
  Overview overview{rules::FromOrderKey(all.highest)};
  if (bound_nucleus) {
    const rules::Filters filters = shared.plan.Filters();
    overview.nucleus =
        BoundNucleus<Format>(overview.highest, rules::FilterTemperature(filters), filters.top_p);
#pragma unroll
    for (int i = 0; i < kPeakChunks<Format>; ++i) shared.peaks[i][Thread()] = InList()[i];
  }
  return overview;
}

}  // namespace logitd::cuda
