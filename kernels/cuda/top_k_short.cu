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

// The tokens above the band.
template <bool kIsSorted>
__device__ __forceinline__ auto& Chosen() {
  if constexpr (kIsSorted) {
    return Shared().chosen_to_sort;
  } else {
    return Shared().chosen;
  }
}

// Lists this member's tokens from floor_from(token) up: those from sure_from(token) up as chosen,
// and the others as close calls. One claim serves several chunks.
template <typename Format, bool kIsSorted, typename FloorFrom, typename SureFrom>
struct Lister {
  static constexpr int kSlotTokens = kThreads * Format::kPerChunk;

  // As many as have bits in a word and room in registers.
  static constexpr int kAtOnce = Format::kPerChunk == 4 ? 5 : 4;
  static constexpr int kSlotBits = 5;

  const Row& row;
  FloorFrom floor_from;
  SureFrom sure_from;

  // A slice of one tile is still where it landed.
  __device__ __forceinline__ void FromLanding() const {
    Chunk chunks[kTileSlots];
#pragma unroll
    for (int i = 0; i < kTileSlots; ++i) chunks[i] = InList()[i];
    const int32_t own_token = FirstToken<Format>(row, row.begin + Thread());
    FromChunks(
        chunks, __popc(OwnSlots(row, row.begin)),
        [&](int i) { return own_token + i * kSlotTokens; },
        [&](int32_t token) {
          using Element = typename Format::Element;
          const auto* landed = reinterpret_cast<const Element*>(Shared().list);
          const Element logit = landed[token - FirstToken<Format>(row, row.begin)];
          return Format::Score(static_cast<Element>(logit ^ row.overlay.flip));
        });
    FromEdge();
  }

  // slots_of(first) has at least those of that stretch which hold such tokens.
  template <typename SlotsOf>
  __device__ __forceinline__ void FromRow(SlotsOf slots_of) const {
#pragma unroll 1
    for (int32_t first = row.begin; first < row.end; first += kStretchChunks) {
      const uint4* own = row.chunks + first + Thread();
      const int32_t own_token = FirstToken<Format>(row, first + Thread());
#pragma unroll 1
      for (uint32_t slots = slots_of(first); slots != 0;) {
        const int count = __popc(slots);
        uint32_t taken = 0;  // Each chunk's slot.
        Chunk chunks[kAtOnce];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          const int slot = TakeBit(slots);
          if (slot >= 0) chunks[i] = rules::BitCast<Chunk>(__ldg(own + slot * kThreads));
          taken += static_cast<uint32_t>(slot) << (kSlotBits * i);
        }
        FromChunks(
            chunks, count,
            [&](int i) {
              return own_token + static_cast<int32_t>(taken >> (kSlotBits * i) & 31) * kSlotTokens;
            },
            [&](int32_t token) { return UneditedScore<Format>(row, token); });
      }
    }
    FromEdge();
  }

  // Of the first `count`.
  template <int N, typename FirstTokenOf, typename ScoreOf>
  __device__ __forceinline__ void FromChunks(Chunk (&chunks)[N], int count,
                                             FirstTokenOf first_token_of, ScoreOf score_of) const {
    ApplyOverlay<Format>({.flip = row.overlay.flip}, 0, chunks);
    uint32_t sure = 0;
    uint32_t reached = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i >= count) break;
      const int shift = i * Format::kPerChunk;
      sure |= Format::AtLeast(chunks[i], sure_from(first_token_of(i))) << shift;
      reached |= Format::AtLeast(chunks[i], floor_from(first_token_of(i))) << shift;
    }
    Append(
        sure, reached & ~sure,
        [&](int bit) {
          return first_token_of(bit >> Format::kChunkBits) + (bit & (Format::kPerChunk - 1));
        },
        score_of);
  }

  __device__ __forceinline__ void FromEdge() const {
    if (EdgeIndex() >= row.own_edges) [[likely]]
      return;
    const Entry edge = Shared().edges[EdgeIndex()];
    const bool is_sure = edge.score >= sure_from(edge.token);
    Append(
        is_sure, !is_sure && edge.score >= floor_from(edge.token),
        [&](int /*bit*/) { return edge.token; }, [&](int32_t /*token*/) { return edge.score; });
  }

  template <typename TokenOf, typename ScoreOf>
  __device__ __forceinline__ void Append(uint32_t sure, uint32_t close, TokenOf token_of,
                                         ScoreOf score_of) const {
    Workspace& shared = Shared();
    int32_t place = sure != 0 ? atomicAdd(shared.claimed, __popc(sure)) : 0;
    int32_t close_place = close != 0 ? atomicAdd(shared.claimed + 1, __popc(close)) : 0;
    // Only a row that has changed overflows.
    if (place + __popc(sure) > (kIsSorted ? kSortCapacity : kListCapacity) ||
        close_place + __popc(close) > kMaxCloseCalls)
      return;
    while (sure != 0) Chosen<kIsSorted>()[place++] = token_of(TakeBit(sure));
    while (close != 0) {
      const int32_t token = token_of(TakeBit(close));
      shared.close_calls[close_place++] = rules::RankKey(score_of(token), token);
    }
  }
};

template <typename Format, bool kIsSorted, typename FloorFrom, typename SureFrom>
__device__ __forceinline__ Lister<Format, kIsSorted, FloorFrom, SureFrom> ListerOf(
    const Row& row, FloorFrom floor_from, SureFrom sure_from) {
  return {row, floor_from, sure_from};
}

template <typename Format, bool kIsSorted>
__device__ __forceinline__ void ListByPosition(const Row& row, const Band& band) {
  const float low = rules::FromOrderKey(band.low);
  const float above = ScoreAbove(band.high);
  const auto floor_from = [&](int32_t token) {
    return PositionOf<Format>(token) <= band.last ? low : above;
  };
  const auto sure_from = [&](int32_t token) {
    return PositionOf<Format>(token) < band.first ? low : above;
  };
  ListerOf<Format, kIsSorted>(row, floor_from, sure_from).FromRow([&](int32_t first) {
    // A chunk's position is one more than its index.
    const uint32_t up_to_last =
        TurnsBelow(max(static_cast<int32_t>(band.last) - first, 0) - Thread());
    const Summaries summaries(row);
    return summaries.Reaching(first, above) | (summaries.Reaching(first, low) & up_to_last);
  });
}

template <typename Format, bool kIsSorted>
__device__ __forceinline__ void ListByScore(const Row& row, float low, float above) {
  const auto lister = ListerOf<Format, kIsSorted>(
      row, [low](int32_t /*token*/) { return low; }, [above](int32_t /*token*/) { return above; });
  if (row.end - row.begin <= kTileChunks) return lister.FromLanding();
  lister.FromRow([&](int32_t first) { return Summaries(row).Reaching(first, low); });
}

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
