// Finds a narrow band of a row's ranking that holds its k-th token.
//
// The first read counts every token in the fine bins. If the k-th token's bin is crowded, further
// passes divide it: by score, and among equal scores by position.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/fine_bins.cuh"
#include "kernels/cuda/histogram.cuh"
#include "kernels/cuda/summaries.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {

// The tokens whose order key is in [low, high]. Only a band of one score is narrowed by position.
struct Band {
  uint32_t low;
  uint32_t high;
  uint32_t room;         // How many of them are among the k best, unless there are fewer.
  uint32_t count = ~0U;  // No fewer than there are.
  uint32_t first = 0;    // Positions are chunks, from 1 so as to count the head too.
  uint32_t last = 1 << 21;

  __device__ bool IsNarrow() const { return count <= kMaxCloseCalls; }
};

template <typename Format>
__device__ __forceinline__ uint32_t PositionOf(int32_t token) {
  return static_cast<uint32_t>(((token - Shared().row.head) >> Format::kChunkBits) + 1);
}

// Follows StartReading, and leaves the row summarized. The bin is -1 if the row has a NaN.
template <typename Format>
__device__ __forceinline__ FineHistogram::Crossing CountRow(const Row& row, uint32_t k) {
  constexpr uint32_t kNanMark = 2 * LOGITD_MAX_COLUMNS;
  const Lookup<Format> own_edge = OwnEdge<Format>(row);
  KeepRow(row);
  const FineHistogram histogram;
  Mail::AwaitTeam();
  float highest = -rules::kInfinity;
  const Summaries summaries(row);
  ForEachTile<Format>(row, [&](int tile, Chunk(&chunks)[kTileSlots]) {
#pragma unroll
    for (int i = 0; i < kTileSlots; ++i) {
      if (OwnChunk(row, tile, i) < row.end) FineBins<Format>::Count(chunks[i]);
    }
    highest = MaxOrNan(highest, summaries.Add<Format>(tile, chunks));
  });
  if (EdgeIndex() < row.own_edges) [[unlikely]] {
    const Entry edge = own_edge.Get(row);
    highest = MaxOrNan(highest, edge.score);
    Shared().edges[EdgeIndex()] = edge;
    FineBins<Format>::Count(edge.score);
  }
  if (__any_sync(kAllLanes, isnan(highest)) && LaneId() == 0) histogram.Add(0, kNanMark);
  return histogram.Cross(Crew::OfTeam(),
                         [k](uint32_t total) { return total < kNanMark ? k : ~0U; });
}

// Even steps over a range, except that each end has a bin to itself: that is where ties gather, at
// 0, at infinity, and at values that were once bf16.
class Steps {
 public:
  __device__ explicit Steps(uint32_t range)
      : range_(range), shift_(BitWidth(range / (kFineBins / 2))) {}

  __device__ uint32_t Bin(uint32_t at) const {
    return at == range_ ? kFineBins - 1 : at == 0 ? 0 : (at >> shift_) + 1;
  }
  __device__ uint32_t First(uint32_t bin) const {
    return bin == kFineBins - 1 ? range_ : bin == 0 ? 0 : max((bin - 1) << shift_, 1U);
  }
  __device__ uint32_t Last(uint32_t bin) const {
    return bin == kFineBins - 1 || bin == 0
               ? First(bin)
               : min(((bin - 1) << shift_) + ((1U << shift_) - 1), range_ - 1);
  }

 private:
  uint32_t range_;
  int shift_;
};

// A narrower band or, if this one has room for all its tokens, an empty one just below it.
template <typename Format>
__device__ __forceinline__ Band Narrow(Band band) {
  const bool is_tied = band.low == band.high;
  if (is_tied) band.last = min(band.last, PositionOf<Format>(Shared().row.length));
  const Steps steps(is_tied ? band.last - band.first : band.high - band.low);
  const float floor = rules::FromOrderKey(band.low);
  Values<uint32_t, 2> ends{};  // The band's highest key, and the complement of its lowest.
  const FineHistogram histogram;
  Source<Format>().ForEach(InList(), floor, [&](int32_t first_token, const auto& scores) {
    if (is_tied) {
      const uint32_t position = PositionOf<Format>(first_token);
      const auto is_in = [floor](int32_t /*token*/, float score) { return score == floor; };
      if (position >= band.first && position <= band.last) {
        histogram.Add(steps.Bin(position - band.first), __popc(Choose(0, scores, is_in)));
      }
      return;
    }
#pragma unroll
    for (const float score : scores) {
      const uint32_t key = rules::OrderKey(score);
      if (band.high - key > band.high - band.low) continue;
      histogram.Add(steps.Bin(band.high - key), 1);
      ends = {{max(ends.of[0], key), max(ends.of[1], ~key)}};
    }
  });
  const auto [bin, count, room] =
      histogram.Cross(Crew::OfTeam(), [&](uint32_t /*total*/) { return band.room; });
  if (bin < 0) return {band.low, band.low - 1, 0, 0};
  if (is_tied) {
    // One chunk is narrow whatever a row that changes has made of the count.
    const uint32_t first = band.first + steps.First(bin);
    const uint32_t last = band.first + steps.Last(bin);
    return {band.low, band.high, room, first == last ? 0 : count, first, last};
  }
  // It would take further rounds to find that a band has only one score.
  ends = Reduce<Highest>(Crew::OfTeam(), ends);
  if (ends.of[0] == ~ends.of[1]) return {ends.of[0], ends.of[0], room, count};
  return {band.high - steps.Last(bin), band.high - steps.First(bin), room, count};
}

}  // namespace logitd::cuda
