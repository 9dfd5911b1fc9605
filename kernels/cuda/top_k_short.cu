// TopK for a k that fits in the list. The tokens above the k-th one's band are chosen outright, and
// those in it by comparing each with every other.
#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/band.cuh"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/cut.cuh"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/list.cuh"
#include "kernels/cuda/sort.cuh"
#include "kernels/cuda/top_k.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {
namespace {

// The lowest score whose order key is higher; NaN above +inf.
__device__ __forceinline__ float ScoreAbove(uint32_t key) { return rules::FromOrderKey(key + 1); }

// Lists this member's tokens above the band, and those in it as close calls.
template <typename Format, typename FloorFrom, typename SureFrom>
__device__ __forceinline__ void ListFrom(FloorFrom floor_from, SureFrom sure_from) {
  Source<Format>().ForEachFrom(InBins(), floor_from, [&](int32_t first_token, const auto& scores) {
    const float floor = floor_from(first_token);
    const float sure = sure_from(first_token);
    Roster::OfList().Append(first_token, scores,
                            [&](int32_t /*token*/, float score) { return score >= sure; });
    Roster::OfCloseCalls().Append(first_token, scores, [&](int32_t /*token*/, float score) {
      return score >= floor && !(score >= sure);
    });
  });
}

template <typename Format>
__device__ __noinline__ void ListByPosition(Band band) {
  const float low = rules::FromOrderKey(band.low);
  const float above = ScoreAbove(band.high);
  ListFrom<Format>(
      [&](int32_t token) { return PositionOf<Format>(token) <= band.last ? low : above; },
      [&](int32_t token) { return PositionOf<Format>(token) < band.first ? low : above; });
}

template <typename Format>
__device__ __forceinline__ void ListByBand(const Band& band) {
  if (band.last != Band{}.last) [[unlikely]]
    return ListByPosition<Format>(band);
  ListFrom<Format>([low = rules::FromOrderKey(band.low)](int32_t /*token*/) { return low; },
                   [above = ScoreAbove(band.high)](int32_t /*token*/) { return above; });
}

// Calls use(rank, entry) for the close calls from `begin` to `end`, counted in the order of the
// members. In this member's copy its `own` come first, ahead of the `earlier` members'.
template <typename Use>
__device__ __forceinline__ void RankCloseCalls(int32_t count, int32_t begin, int32_t end,
                                               int32_t earlier, int32_t own, Use use) {
  constexpr int kThreadsEach = 8;
  const Entry* entries = Shared().close_calls;
#pragma unroll 1
  for (int32_t base = begin + WarpId() * (32 / kThreadsEach); base < end;
       base += kThreads / kThreadsEach) {
    const int32_t at = base + LaneId() / kThreadsEach;
    const Entry entry = entries[at < earlier ? at + own : at < earlier + own ? at - earlier : at];
    int32_t ahead = 0;
#pragma unroll 4
    for (int32_t i = LaneId() % kThreadsEach; i < count; i += kThreadsEach) {
      ahead += Outranks(entries[i], entry) ? 1 : 0;
    }
    ahead = SumOverEntryThreads<kThreadsEach>(ahead);
    if (at < end && LaneId() % kThreadsEach == 0) use(ahead, entry);
  }
}

// Emits the k best tokens, and returns how many there were. Unsorted, each member emits its own
// list and a share of the close calls. Sorted, the leader does it all.
template <typename Format>
__device__ __forceinline__ int32_t EmitBest(const TopKRow<Format>& top, bool sorted,
                                            const Band& band) {
  Workspace& shared = Shared();
  ListByBand<Format>(band);
  const Claims claims = CloseRosters(Crew::OfTeam());
  const int32_t sure = WarpReduce<Add>(claims.of_list);
  const int32_t close = WarpReduce<Add>(claims.of_shorter);
  if (sure > top.k() || close > kMaxCloseCalls) return 0;  // The row has changed.
  const int32_t found = min(sure + close, top.k());
  const auto put = [&](int32_t place, Entry entry) {
    if (sorted) {
      shared.rank_keys[place] = rules::RankKey(entry.score, entry.token);
    } else {
      top.Emit(place, entry.token, entry.score);
    }
  };
  const auto of_earlier = [](int32_t by_lane) {
    return WarpReduce<Add>(LaneId() < Team::Rank() ? by_lane : 0);
  };
  const auto of_own = [](int32_t by_lane) { return __shfl_sync(kAllLanes, by_lane, Team::Rank()); };

  // Unsorted, the list goes out while the close calls are under way.
  const auto put_list = [&](int32_t start, int32_t count) {
    ForThreads(count, [&](int32_t i) { put(start + i, shared.list[i]); });
  };
  const Parcel parcel;
  int32_t coming = 0;
  if (Team::Size() > 1) {
    coming = Roster::OfCloseCalls().Send(parcel, claims.of_shorter, sorted);
    if (sorted) coming += Roster::OfList().Send(parcel, claims.of_list, true);
    if (sorted && !Team::IsLeader()) return found;
  }
  if (!sorted) put_list(of_earlier(claims.of_list), of_own(claims.of_list));
  if (Team::Size() > 1) parcel.Receive(coming * sizeof(Entry));
  if (sorted) put_list(0, sure);
  const int sharer_bits = sorted ? 0 : BitWidth(Team::Size() - 1);
  RankCloseCalls(close, close * Team::Rank() >> sharer_bits,
                 close * (Team::Rank() + 1) >> sharer_bits, of_earlier(claims.of_shorter),
                 of_own(claims.of_shorter), [&](int32_t rank, Entry entry) {
                   if (sure + rank < found) put(sure + rank, entry);
                 });
  if (sorted) {
    __syncthreads();
    EmitSorted(found, [&](int32_t at, int32_t token, float score) { top.Emit(at, token, score); });
  }
  return found;
}

template <typename Format>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    ShortTopKKernel(const __grid_constant__ LogitdTopKCall call) {
  const TopKRow<Format> top(call);
  const auto k = static_cast<uint32_t>(top.k());
  const FineHistogram::Crossing crossing = CountRow<Format>(top.row(), k);
  const bool has_nan = crossing.bin < 0;

  int32_t found = 0;
  if (k > 0 && !has_nan && !isnan(top.floor())) {
    const auto [low, high] = FineBins<Format>::RangeOf(crossing.bin);
    Band band{rules::OrderKey(low), rules::OrderKey(high), crossing.remaining, crossing.count};
    // The first count took no notice of the floor.
    if (band.low < rules::OrderKey(top.floor())) {
      band = {rules::OrderKey(top.floor()), rules::OrderKey(rules::kInfinity), k};
    }
    while (!band.IsNarrow()) [[unlikely]] band = Narrow<Format>(band);
    found = EmitBest(top, call.sorted, band);
  }
  if (Team::IsLeader()) top.Finish(found, has_nan);
}

}  // namespace

cudaError_t LaunchShortTopK(const LogitdTopKCall& call, cudaStream_t stream) {
  return WithFormat(call.scores.dtype, [&]<typename Format>(Format) {
    return GridOf<ShortTopKKernel<Format>>(kBytesWithoutDraws).Launch(&call, ShapeOf(call), stream);
  });
}

}  // namespace logitd::cuda
