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
#include "kernels/cuda/summaries.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {

// 1 / (T ln 2), or NaN where f32 is too narrow for it: NaN makes an estimate decide nothing.
__device__ __forceinline__ float RoughRate(float temperature) {
  const bool is_ordinary = temperature >= 0x1p-60F && temperature <= 0x1p60F;
  return is_ordinary ? __fdividef(static_cast<float>(1 / rules::kLn2), temperature) : NAN;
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

  __device__ float highest() const { return highest_; }
  __device__ float weight() const { return weight_; }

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

struct LeaveChunk {
  __device__ void operator()(int32_t /*id*/, const Chunk& /*chunk*/) const {}
};

// An Overview as it travels, with the lowest of some threads' highest scores.
struct Report {
  uint32_t highest;  // Order keys.
  uint32_t lowest;
  float rough_weight;

  __device__ __forceinline__ Report OfWarp(float rate) const {
    Report all{WarpReduce<Highest>(highest), WarpReduce<Lowest>(lowest), 0};
    if (rate == 0) return all;
    const float base = fmaxf(rules::FromOrderKey(all.highest), rules::kLowest);
    all.rough_weight =
        WarpReduce<Add>(rough_weight * RoughExp2((rules::FromOrderKey(highest) - base) * rate));
    return all;
  }
};

// Follows StartReading. `on_chunk` sees each chunk first, as VisitSlice would show it. NaN is an
// error, unless kNanIsForbidden makes it count as -inf.
template <typename Format, bool kNanIsForbidden = false, typename OnChunk = LeaveChunk>
__device__ __forceinline__ Overview ReadRow(const Row& row, float rate, OnChunk on_chunk = {}) {
  Workspace& shared = Shared();
  const Entry edge = OwnEdge<Format>(row, Thread());
  KeepRow(row);

  // The chunks.
  Tally tally(rate);
  Summarizer<Format> summarizer(row);
  Chunk peaks[kPeakChunks<Format>];
#pragma unroll
  for (Chunk& peak : peaks) peak = ChunkOf(Format::kMinusInfinity);
  ForEachTile<Format>(row, [&](int32_t first_id, Chunk(&chunks)[kTileSlots]) {
#pragma unroll
    for (int i = 0; i < kTileSlots; ++i) {
      on_chunk(first_id + i * kThreads, chunks[i]);
      if (kNanIsForbidden && isnan(Format::HighestOrNan(chunks[i]))) ForbidNans<Format>(chunks[i]);
      Format::Raise(peaks[i % kPeakChunks<Format>], chunks[i]);
    }
    tally.Raise(summarizer.Add(chunks));
    if (rate != 0) {
      tally.Rebase();
#pragma unroll
      for (const Chunk& chunk : chunks) {
        float scores[Format::kPerChunk];
        Unpack<Format>(chunk, scores);
        tally.Weigh(scores);
      }
    }
  });
#pragma unroll
  for (int i = 0; i < kPeakChunks<Format>; ++i) shared.peaks[i][Thread()] = peaks[i];

  // The loose tokens.
  float loose_peak = -rules::kInfinity;
  const auto add_loose = [&](int32_t /*token*/, const float(&score)[1]) {
    loose_peak = fmaxf(loose_peak, score[0]);
    tally.Add({kNanIsForbidden ? loose_peak : score[0], 1});
  };
  if (Thread() < row.own_edges) {
    shared.edges[Thread()] = edge;
    add_loose(edge.token, {edge.score});
  }
  VisitEdits(row.overlay, Thread(), add_loose);
  shared.loose_peaks[Thread()] = loose_peak;

  const uint32_t key = rules::OrderKey(tally.highest());
  const Report own{key, tally.highest() >= rules::kLowest ? key : ~0U, tally.weight()};
  const Report all = Exchange(Crew::OfTeam(), own.OfWarp(rate), [rate](const Posts<Report>& posts) {
    return posts.OwnOr({rules::OrderKey(-rules::kInfinity), ~0U, 0}).OfWarp(rate);
  });
  if (Thread() == 0) shared.lowest_peak = rules::FromOrderKey(all.lowest);
  return {rules::FromOrderKey(all.highest), all.rough_weight};
}

}  // namespace logitd::cuda
