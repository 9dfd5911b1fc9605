// TopK for a k that fits in the list. The tokens above the k-th one's band are chosen outright, and
// those in it by comparing each with every other.
#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/band.cuh"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/list.cuh"
#include "kernels/cuda/lister.cuh"
#include "kernels/cuda/sort.cuh"
#include "kernels/cuda/top_k.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {
namespace {

// Calls use(rank, key) for this member's part of the close calls, which a crew shares out in the
// order of the members. In its copy its own come first.
template <typename Use>
__device__ __forceinline__ void RankCloseCalls(const Shares& shares, Crew crew, Use use) {
  const auto [by_lane, own, earlier, count] = shares;
  const int32_t begin = count * Team::Rank() >> BitWidth(crew.size - 1);
  const int32_t end = count * (Team::Rank() + 1) >> BitWidth(crew.size - 1);
  constexpr int kThreadsEach = 16;
  const uint64_t* keys = Shared().close_calls;
  const int32_t whole = count / (4 * kThreadsEach) * (4 * kThreadsEach);
#pragma unroll 1
  for (int32_t base = begin + WarpId() * (32 / kThreadsEach); base < end;
       base += kThreads / kThreadsEach) {
    const int32_t at = base + LaneId() / kThreadsEach;
    const uint64_t key = keys[at < earlier ? at + own : at < earlier + own ? at - earlier : at];
    int32_t ahead = 0;
    const auto compare = [&](int32_t from, auto exists) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int32_t other = from + i * kThreadsEach + LaneId() % kThreadsEach;
        if ((keys[other] > key) & exists(other)) ++ahead;
      }
    };
    compare(whole, [count](int32_t other) { return other < count; });
#pragma unroll 1
    for (int32_t from = 0; from < whole; from += 4 * kThreadsEach) {
      compare(from, [](int32_t /*other*/) { return true; });
    }
    // Each half of the warp adds up in its own half of a word.
    const int shift = LaneId() & kThreadsEach;
    ahead = WarpReduce<Add>(ahead << shift) >> shift & 0xFFFF;
    if (at < end && LaneId() % kThreadsEach == 0) use(ahead, key);
  }
}

// Follows their listing. Emits the k best tokens, and returns how many there were. Unsorted, each
// member emits its own list and a share of the close calls. Sorted, the leader does it all.
template <typename Format, bool kIsSorted>
__device__ __forceinline__ int32_t EmitBest(const TopKRow<Format>& top) {
  Workspace& shared = Shared();
  const Parcel parcel;
  const Claims claims = CloseRosters(Crew::OfTeam());
  const Shares sure{claims.of_list};
  const Shares close{claims.of_shorter};
  if (sure.total > top.k() || close.total > kMaxCloseCalls) return 0;  // The row has changed.
  const int32_t found = min(sure.total + close.total, top.k());

  // The list goes out while the close calls are under way.
  if (Team::Size() > 1) SendToTeam(parcel, shared.close_calls, close, kIsSorted);
  if (kIsSorted) {
    ForThreads(sure.own, [&](int32_t i) {
      const int32_t token = Chosen<kIsSorted>()[i];
      const uint64_t key = rules::RankKey(UneditedScore<Format>(top.row(), token), token);
      if (Team::IsLeader()) {
        shared.rank_keys[i] = key;
      } else {
        parcel.Send(0, shared.rank_keys + sure.earlier + i, key);
      }
    });
    if (!Team::IsLeader()) return found;
  } else {
    top.EmitAll(sure.earlier, sure.own, [&](int32_t i) { return Chosen<kIsSorted>()[i]; });
  }
  const int32_t coming = close.OfOthers() + (kIsSorted ? sure.OfOthers() : 0);
  if (Team::Size() > 1) parcel.Receive(coming * sizeof(uint64_t));

  RankCloseCalls(close, kIsSorted ? Crew::OfBlock() : Crew::OfTeam(),
                 [&](int32_t rank, uint64_t key) {
                   if (sure.total + rank >= found) return;
                   if (!kIsSorted) return top.Emit(sure.total + rank, rules::TokenOfRankKey(key));
                   shared.rank_keys[sure.total + rank] = key;
                 });
  if (kIsSorted) {
    __syncthreads();
    EmitSorted(found, [&](int32_t at, int32_t token, float /*score*/) { top.Emit(at, token); });
  }
  return found;
}

// The rarer steps have a copy of the rest, so that the kernel need keep nothing across a call.
template <typename Format, bool kIsSorted>
__device__ __noinline__ void NarrowAndEmit(TopKRow<Format> top, Band band) {
  while (!band.IsNarrow()) band = Narrow<Format>(band);
  ListByPosition<Format, kIsSorted>(top.row(), band);
  top.Finish(EmitBest<Format, kIsSorted>(top), /*has_nan=*/false);
}

template <typename Format, bool kIsSorted>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    ShortTopKKernel(const __grid_constant__ LogitdTopKCall call) {
  const TopKRow<Format> top(call);
  const auto k = static_cast<uint32_t>(top.k());
  const FineHistogram::Crossing crossing = CountRow<Format>(top.row(), k);
  if (k == 0 || crossing.bin < 0 || isnan(top.floor())) [[unlikely]]
    return top.Finish(0, /*has_nan=*/crossing.bin < 0);

  const auto [low, high] = FineBins<Format>::RangeOf(crossing.bin);
  if (low < top.floor() || crossing.count > kMaxCloseCalls) [[unlikely]] {
    // The first count took no notice of the floor.
    const Band band =
        low < top.floor()
            ? Band{rules::OrderKey(top.floor()), rules::OrderKey(rules::kInfinity), k}
            : Band{rules::OrderKey(low), rules::OrderKey(high), crossing.remaining, crossing.count};
    return NarrowAndEmit<Format, kIsSorted>(top, band);
  }
  ListByScore<Format, kIsSorted>(top.row(), low, ScoreAbove(rules::OrderKey(high)));
  top.Finish(EmitBest<Format, kIsSorted>(top), /*has_nan=*/false);
}

}  // namespace

cudaError_t LaunchShortTopK(const LogitdTopKCall& call, cudaStream_t stream) {
  return WithFormat(call.scores.dtype, [&]<typename Format>(Format) {
    Grid& grid = call.sorted ? GridOf<ShortTopKKernel<Format, true>>(kBytesWithoutDraws)
                             : GridOf<ShortTopKKernel<Format, false>>(kBytesWithoutDraws);
    return grid.Launch(&call, ShapeOf(call), stream);
  });
}

}  // namespace logitd::cuda
