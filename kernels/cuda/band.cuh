// Finds a narrow band of a row's ranking that holds its k-th token.
//
// The first read counts every token, in bins that need no knowledge of the row. If the k-th token's
// bin is crowded, further passes divide it: by score, and among equal scores by position.
#pragma once

#include <cuda_bf16.h>

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/histogram.cuh"
#include "kernels/cuda/landing.cuh"
#include "kernels/cuda/summaries.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {

using FineHistogram = Histogram<uint32_t, kFineBins>;

// The tokens whose order key is in [low, high]. Only a band of one score is narrowed by position.
struct Band {
  uint32_t low;
  uint32_t high;
  uint32_t room;         // How many of them are among the k best, unless there are fewer.
  uint32_t count = ~0U;  // At least how many there are.
  uint32_t first = 0;    // Positions are chunks, from 1 so as to count the head too.
  uint32_t last = 1 << 21;

  __device__ bool IsNarrow() const { return count <= kMaxCloseCalls; }
};

template <typename Format>
__device__ __forceinline__ uint32_t PositionOf(int32_t token) {
  return static_cast<uint32_t>(((token - Shared().row.head) >> Format::kChunkBits) + 1);
}

// A bin for each bf16 value from 2^-16 to 2^16 in magnitude, the highest first.
struct Bf16Bins {
  static constexpr uint32_t kLastMagnitude = kFineBins / 2 - 1;
  static constexpr uint32_t kSmallest = (127 - 16) << 7;

  // The bins of two scores that are not -0.0, from their high halves.
  static __device__ uint32_t OfPair(uint32_t pair) {
    constexpr uint32_t kBoth = 0x10001;
    constexpr auto kShift = static_cast<uint16_t>(kLastMagnitude + kSmallest - 0x7FFF);
    const uint32_t if_positive =
        __viaddmin_s16x2_relu(~pair & (0x7FFF * kBoth), kShift * kBoth, kLastMagnitude * kBoth);
    return if_positive ^ (SignsOfHalves(pair) & ((kFineBins - 1) * kBoth));
  }

  template <typename Format>
  static __device__ Band BandOf(const FineHistogram::Crossing& crossing) {
    constexpr uint32_t kLowHalf = ::cuda::std::is_same_v<Format, Bf16> ? 0 : 0xFFFF;
    const auto bin = static_cast<uint32_t>(crossing.bin);
    const bool is_negative = bin > kLastMagnitude;
    const uint32_t magnitude = is_negative ? bin - kLastMagnitude - 1 : kLastMagnitude - bin;
    const uint32_t bits = (kSmallest + magnitude) << 16;
    const float nearest = __uint_as_float(magnitude > 0 ? bits : is_negative ? 1 : 0);
    const float farthest =
        magnitude < kLastMagnitude ? __uint_as_float(bits | kLowHalf) : rules::kInfinity;
    return {rules::OrderKey(is_negative ? -farthest : nearest),
            rules::OrderKey(is_negative ? -nearest : farthest), crossing.remaining, crossing.count};
  }
};

// Adding 0 turns -0.0 into +0.0.
__device__ __forceinline__ uint32_t HighHalves(float even, float odd) {
  return __byte_perm(__float_as_uint(even + 0.0F), __float_as_uint(odd + 0.0F), 0x7632);
}

template <typename Format>
__device__ __forceinline__ uint32_t HighHalves(const Chunk& chunk, int pair) {
  if constexpr (::cuda::std::is_same_v<Format, Bf16>) {
    const auto sum = __hadd2(rules::BitCast<__nv_bfloat162>(chunk.words[pair]),
                             rules::BitCast<__nv_bfloat162>(0U));
    return rules::BitCast<uint32_t>(sum);
  } else {
    return HighHalves(Format::Score(chunk, 2 * pair), Format::Score(chunk, 2 * pair + 1));
  }
}

// Follows StartReading, and leaves the row summarized. Its bin is -1 if the row has a NaN. Places
// past the slice count as -inf, after the row's own.
template <typename Format>
__device__ __forceinline__ FineHistogram::Crossing CountRow(const Row& row, uint32_t k) {
  constexpr uint32_t kNanMark = 2 * LOGITD_MAX_COLUMNS;
  const Entry edge = OwnEdge<Format>(row, Thread());
  KeepRow(row);
  const FineHistogram histogram;
  Summarizer<Format> summarizer(row);
  float highest = edge.score;
  ForEachTile<Format>(row, [&](int32_t /*first_id*/, Chunk(&chunks)[kTileSlots]) {
#pragma unroll
    for (const Chunk& chunk : chunks) {
#pragma unroll
      for (int pair = 0; pair < Format::kPerChunk / 2; ++pair) {
        const uint32_t bins = Bf16Bins::OfPair(HighHalves<Format>(chunk, pair));
        histogram.Add(bins & 0xFFFF, 1);
        histogram.Add(bins >> 16, 1);
      }
    }
    highest = MaxOrNan(highest, summarizer.Add(chunks));
  });
  if (Thread() < row.own_edges) {
    Shared().edges[Thread()] = edge;
    histogram.Add(Bf16Bins::OfPair(HighHalves(edge.score, 0)) & 0xFFFF, 1);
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

// A narrower band, or an empty one below this if it has room for all of its tokens.
template <typename Format>
__device__ __noinline__ Band Narrow(Band band) {
  const bool is_tied = band.low == band.high;
  if (is_tied) band.last = min(band.last, PositionOf<Format>(Shared().row.length));
  const Steps steps(is_tied ? band.last - band.first : band.high - band.low);
  const float floor = rules::FromOrderKey(band.low);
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
      const uint32_t depth = band.high - rules::OrderKey(score);
      if (depth <= band.high - band.low) histogram.Add(steps.Bin(depth), 1);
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
  return {band.high - steps.Last(bin), band.high - steps.First(bin), room, count};
}

}  // namespace logitd::cuda
