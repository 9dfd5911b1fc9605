// Lists a row's k highest tokens and few others, from the peaks of its first read.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/cut.cuh"
#include "kernels/cuda/list.cuh"
#include "kernels/cuda/mail.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {

struct CoarseCrossing {
  int bin;
  uint32_t count;
};

// Counts the peaks, into cleared bins, in even steps down from `top`, and finds the step that holds
// the k-th. The last bin takes all lower ones. So few bins fit in one round of mail, where a
// Histogram takes three trips.
template <typename Format>
__device__ __forceinline__ CoarseCrossing CrossPeaks(uint32_t k, float top, float span) {
  constexpr int kPerLane = kCoarseBins / 32;
  using LaneBins = Values<uint32_t, kPerLane>;
  Workspace& shared = Shared();
  const float per_score = __fdividef(1, span);
  const auto count = [&](float peak) {
    // Adding 2^23 leaves the nearest whole number in the low bits.
    const float bin = fmaf(__saturatef((top - peak) * per_score), kCoarseBins - 1, 0x1p23F);
    atomicAdd(shared.bins + (__float_as_uint(bin) - __float_as_uint(0x1p23F)), 1);
  };
#pragma unroll
  for (int i = 0; i < kPeakChunks<Format>; ++i) {
    const Chunk peaks = shared.peaks[i][Thread()];
#pragma unroll
    for (int j = 0; j < Format::kPerChunk; ++j) count(Format::Score(peaks, j));
  }
  count(shared.loose_peaks[Thread()]);
  __syncthreads();

  // A team has under 2^16 peaks, so a lane's four counts travel and add up as one number.
  static_assert(kPerLane == 4 && kMaxTeam * 9 * kThreads < 1 << 16);
  const Mail mail(Team::Size() > 1);
  CoarseCrossing crossing{};
  if (WarpId() < Team::Size()) {
    const LaneBins own = reinterpret_cast<const Post<LaneBins>*>(shared.bins)[LaneId()].value;
    uint64_t packed = (own.of[0] | own.of[1] << 16) | uint64_t{own.of[2] | own.of[3] << 16} << 32;
    if (Team::Size() > 1) mail.SendByLane(packed);
    if (WarpId() == 0) {
      if (Team::Size() > 1) packed = mail.SumByLane<uint64_t>();
      const uint64_t running = packed * 0x0001'0001'0001'0001;
      const auto of_lane = static_cast<uint32_t>(running >> 48);
      const uint32_t earlier = WarpRunningSum(of_lane) - of_lane;
      int below = 0;
#pragma unroll
      for (int i = 0; i < kPerLane; ++i)
        below += earlier + (running >> (16 * i) & 0xFFFF) < k ? 1 : 0;
      crossing.bin = min(WarpReduce<Add>(below), kCoarseBins - 1);
      const auto count = static_cast<uint32_t>(packed >> (16 * (crossing.bin % kPerLane)));
      crossing.count = __shfl_sync(kAllLanes, count & 0xFFFF, crossing.bin / kPerLane);
    }
  }
  return Share(Thread() == 0, crossing);
}

// A score that at least k tokens reach, and not many more; or -inf. Each peak is some token's
// score, so the k-th highest of them will do.
template <typename Format>
__device__ __forceinline__ float BoundTopK(uint32_t k, float highest) {
  float floor = -rules::kInfinity;
  float top = highest;
  float span = 0;
#pragma unroll 1
  for (int round = 0; round < kMaxCoarseRounds; ++round) {
    if (Thread() < kCoarseBins) Shared().bins[Thread()] = 0;
    __syncthreads();
    // A guess, which further rounds mend if outliers have made it too wide.
    if (round == 0) span = fminf(1.5F * (top - Shared().lowest_peak), kWidestCoarseSpan);
    span = fmaxf(span, 0x1p-100F);
    const auto [bin, count] = CrossPeaks<Format>(k, top, span);
    if (bin == kCoarseBins - 1) break;
    const float step = span * (1.0F / (kCoarseBins - 1));
    // No float lies between a difference and its rounding up.
    floor = fmaxf(floor, __fsub_ru(top, (static_cast<float>(bin) + 0.501F) * step));
    if (count <= k / 2 + kShortlistCapacity / 4) [[likely]]
      break;
    if (floor + step == floor) break;
    top = floor + step;
    span = 1.5F * step;
  }
  return floor;
}

template <typename Format>
struct Candidates {
  Source<Format> source;
  float floor;                  // At most the k-th highest score.
  bool is_tied_at_top = false;  // Known to have k tokens at its highest score.

  __device__ __forceinline__ Cut TopKCut(uint32_t k, float highest) const {
    if (is_tied_at_top) return {highest, INT32_MAX, k};
    if (!source.IsListed() || source.listed > kShortlistCapacity) {
      return FindCut(source, floor, highest, ByCount{k});
    }
    return CutOfFew(Shared().list, source.listed, floor, ByCount{k},
                    [k](uint32_t /*total*/) { return k; });
  }
};

// A source that holds the k highest tokens at or above `floor`, their ties, and few others. If it
// `may_split`, only a short list is copied to every member.
template <typename Format>
__device__ __forceinline__ Candidates<Format> FindCandidates(uint32_t k, float floor, float highest,
                                                             bool may_split) {
  const float bound = BoundTopK<Format>(k, highest);
  if (bound >= highest) [[unlikely]]
    return {{}, highest, true};
  floor = fmaxf(floor, bound);

  AppendFromRow<Format>(floor, [floor](int32_t /*token*/, float score) { return score >= floor; });
  const int32_t by_lane = CloseRosters(Crew::OfTeam()).of_list;
  const int32_t listed = WarpReduce<Add>(by_lane);
  if (may_split && listed > kShortlistCapacity && WarpReduce<Highest>(by_lane) <= kListCapacity) {
    return {{__shfl_sync(kAllLanes, by_lane, Team::Rank()), true}, floor};
  }
  if (listed > kListCapacity) [[unlikely]]
    return {{}, floor};
  Roster::OfList().Gather(by_lane);
  return {{listed}, floor};
}

// The same, for kernels that need it in several places.
template <typename Format>
__device__ __noinline__ Candidates<Format> FindGathered(uint32_t k, float floor, float highest) {
  return FindCandidates<Format>(k, floor, highest, false);
}

}  // namespace logitd::cuda
