// The one read of a row. It leaves each member with the summaries and peaks of its slice, and all
// of them with the row's highest score and, if asked, its rough total weight. Later steps read
// again only where a summary says they must.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/landing.cuh"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {

inline constexpr int kTileSlots = decltype(InList())::kSlots;

// Starts the first loads of ReadRow, which need no more of the overlay than its flip.
template <typename Format>
__device__ __forceinline__ void StartReading(const Row& row) {
  Tiles<Format, decltype(InList())>(InList()).Start(row, row.begin, EveryChunk{});
}

// 1 / (T ln 2), or NaN where f32 is too narrow for it: NaN makes an estimate decide nothing.
__device__ __forceinline__ float RoughRate(float temperature) {
  const bool is_ordinary = temperature >= 0x1p-60F && temperature <= 0x1p60F;
  return is_ordinary ? static_cast<float>(1 / rules::kLn2) / temperature : NAN;
}

// Of some tokens: their highest score, NaN if any is, and roughly their weight relative to it.
struct Overview {
  float highest;
  float rough_weight;

  __device__ int32_t Status() const {
    if (isnan(highest)) return LOGITD_ROW_NAN;
    return highest >= rules::kLowest ? LOGITD_ROW_OK : LOGITD_ROW_EMPTY;
  }
};

// A thread's share of an Overview. A rate of 0 leaves the weight out.
class Tally {
 public:
  __device__ explicit Tally(float rate) : rate_(rate) {}

  __device__ void Raise(float score) { highest_ = MaxOrNan(highest_, score); }

  // Must follow Raise before scores are weighed.
  __device__ void Rebase() {
    const float before = base_;
    base_ = fmaxf(highest_, base_);
    weight_ *= Relative(before);
  }

  template <int N>
  __device__ void Weigh(const float (&scores)[N]) {
    float sum = Relative(scores[0]);
#pragma unroll
    for (int i = 1; i < N; ++i) sum += Relative(scores[i]);
    weight_ += sum;
  }

  __device__ void Add(const Overview& part) {
    Raise(part.highest);
    if (rate_ == 0) return;
    Rebase();
    weight_ += part.rough_weight * Relative(part.highest);
  }

  __device__ Overview OfWarp() {
    highest_ = WarpHighest(highest_);
    if (rate_ == 0) return {highest_, 0};
    Rebase();
    return {highest_, WarpReduce<cuda::Add>(weight_)};
  }

 private:
  __device__ float Relative(float score) const { return RoughExp2((score - base_) * rate_); }

  float rate_;
  float highest_ = -rules::kInfinity;
  float base_ = rules::kLowest;
  float weight_ = 0;
};

template <typename Format>
__device__ __forceinline__ void ForbidNans(Chunk& chunk) {
  uint32_t numbers = 0;
#pragma unroll
  for (int i = 0; i < Format::kPerChunk; ++i)
    numbers |= isnan(Format::Score(chunk, i)) ? 0 : 1U << i;
  Format::Keep(numbers, chunk);
}

// Floats order as signed integers when positive, and the other way round as unsigned when negative.
__device__ __forceinline__ void AtomicRaise(float& highest, float score) {
  const uint32_t bits = __float_as_uint(score);
  if (static_cast<int32_t>(bits) >= 0) {
    atomicMax(reinterpret_cast<int32_t*>(&highest), static_cast<int32_t>(bits));
  } else {
    atomicMin(reinterpret_cast<uint32_t*>(&highest), bits);
  }
}

// Takes the highest score of each of a thread's chunks, which are kThreads apart.
template <typename Format>
__device__ __forceinline__ void StoreSummaries(const Row& row, int32_t first_id,
                                               float (&highest)[kTileSlots]) {
  constexpr int kGroupSpanBits = rules::kGroupBits - Format::kChunkBits;
#pragma unroll
  for (int distance = 1; distance < (1 << kGroupSpanBits); distance *= 2) {
#pragma unroll
    for (float& own : highest) own = MaxOrNan(own, __shfl_xor_sync(kAllLanes, own, distance));
  }
  // A group's first lanes store one each.
  const int i = LaneId() & ((1 << kGroupSpanBits) - 1);
  const int32_t id = first_id - i + i * kThreads;
  if (i >= kTileSlots || id >= row.end) return;
  float own = highest[0];
#pragma unroll
  for (int j = 1; j < kTileSlots; ++j) own = i == j ? highest[j] : own;
  float& summary = Shared().summaries[(id - row.begin) >> row.span_bits];
  if (row.span_bits == kGroupSpanBits) {
    summary = own;
  } else {
    AtomicRaise(summary, own);
  }
}

struct LeaveChunk {
  __device__ void operator()(int32_t /*id*/, Chunk& /*chunk*/) const {}
};

// Follows StartReading. `on_chunk` sees each chunk first, as VisitSlice would show it.
// NaN is an error, unless kNanIsForbidden makes it count as -inf.
template <typename Format, bool kNanIsForbidden = false, typename OnChunk = LeaveChunk>
__device__ __forceinline__ Overview ReadRow(const Row& row, float rate, OnChunk on_chunk = {}) {
  Workspace& shared = Shared();
  if (Thread() == 0) {
    shared.row = row;
    shared.claimed = 0;
  }
  if (row.span_bits + Format::kChunkBits > rules::kGroupBits) {
    ForThreads(row.Summaries(), [&](int32_t i) { shared.summaries[i] = -rules::kInfinity; });
    __syncthreads();
  }
  const bool has_edge = Thread() < row.own_edges;
  const Entry edge = has_edge ? EdgeEntry<Format>(row, Thread()) : Entry{};

  // The chunks.
  Tally tally(rate);
  Chunk peaks[kPeakChunks<Format>];
#pragma unroll
  for (Chunk& peak : peaks) peak = ChunkOf(Format::kMinusInfinity);
  const Tiles<Format, decltype(InList())> tiles(InList());
  tiles.ForEach(row, EveryChunk{}, [&](int32_t first_id, Chunk(&chunks)[kTileSlots]) {
    float highest[kTileSlots];
#pragma unroll
    for (int i = 0; i < kTileSlots; ++i) {
      on_chunk(first_id + i * kThreads, chunks[i]);
      if (kNanIsForbidden && isnan(Format::HighestOrNan(chunks[i]))) ForbidNans<Format>(chunks[i]);
      Format::Raise(peaks[i % kPeakChunks<Format>], chunks[i]);
      highest[i] = Format::HighestOrNan(chunks[i]);
      tally.Raise(highest[i]);
    }
    if (rate != 0) {
      tally.Rebase();
#pragma unroll
      for (const Chunk& chunk : chunks) {
        float scores[Format::kPerChunk];
        Unpack<Format>(chunk, scores);
        tally.Weigh(scores);
      }
    }
    StoreSummaries<Format>(row, first_id, highest);
  });
#pragma unroll
  for (int i = 0; i < kPeakChunks<Format>; ++i) shared.peaks[i][Thread()] = peaks[i];

  // The loose tokens.
  float loose_peak = -rules::kInfinity;
  const auto add_loose = [&](int32_t /*token*/, const float(&score)[1]) {
    loose_peak = fmaxf(loose_peak, score[0]);
    tally.Add({kNanIsForbidden ? loose_peak : score[0], 1});
  };
  if (has_edge) {
    shared.edges[Thread()] = edge;
    add_loose(edge.token, {edge.score});
  }
  VisitEdits(row.overlay, Thread(), add_loose);
  shared.loose_peaks[Thread()] = loose_peak;

  return Exchange(Crew::OfTeam(), tally.OfWarp(), [rate](const Posts<Overview>& posts) {
    Tally whole(rate);
    posts.ForOwn([&](const Overview& part) { whole.Add(part); });
    return whole.OfWarp();
  });
}

}  // namespace logitd::cuda
