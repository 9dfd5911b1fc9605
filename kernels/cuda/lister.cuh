// Lists a member's tokens above a band as chosen, and those in it as close calls.
#pragma once

#include <cstdint>

#include "kernels/cuda/band.cuh"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/landing.cuh"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/summaries.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {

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

}  // namespace logitd::cuda
