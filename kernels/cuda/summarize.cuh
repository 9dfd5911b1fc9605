// The one read of a row. It leaves the team's leader with the row's summaries, highest score and,
// if asked, rough total weight; later steps read again only where a summary says they must.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {

// A block's place among those that read the row.
struct Member {
  int rank;
  int of;
};

__device__ __forceinline__ Member ThisMember() { return {Team::Rank(), Team::Size()}; }

// A member's chunks, in whole summaries of any span.
__device__ __forceinline__ Slice SliceOf(int32_t chunks, Member member) {
  constexpr int32_t kWidestSpan = 256;
  static_assert(int64_t{kWidestSpan} * kMaxSummaries * F32::kPerChunk >= LOGITD_MAX_COLUMNS);
  const int32_t spans = (chunks + kWidestSpan - 1) / kWidestSpan;
  const int team_bits = 31 - __clz(member.of);
  const auto edge = [&](int rank) {
    return min(chunks, ((spans * rank) >> team_bits) * kWidestSpan);
  };
  return {edge(member.rank), edge(member.rank + 1)};
}

// Starts the first loads of a slice, so that they overlap the loads of the row's parameters.
template <typename Format>
__device__ __forceinline__ void PrefetchSlice(const void* data, int32_t length) {
  constexpr int kChunksPerLine = 128 / sizeof(Chunk);
  const Slice slice = SliceOf(length >> Format::kChunkBits, ThisMember());
  const int32_t chunk = slice.begin + Thread() * kChunksPerLine;
  if (chunk < slice.end) PrefetchToL2(static_cast<const Chunk*>(data) + chunk);
}

// 1 / (T ln 2), or NaN where f32 is too narrow for it: NaN makes an estimate decide nothing.
__device__ __forceinline__ float RoughRate(float temperature) {
  const bool is_ordinary = temperature >= 0x1p-60F && temperature <= 0x1p60F;
  return is_ordinary ? static_cast<float>(1 / rules::kLn2) / temperature : NAN;
}

// A thread's share of a Partial. A rate of 0 leaves the weight out.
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

  __device__ void Add(const Partial& partial) {
    Raise(partial.highest);
    if (rate_ == 0) return;
    Rebase();
    weight_ += partial.weight * Relative(partial.highest);
  }

  __device__ Partial OfWarp() {
    highest_ = rules::FromOrderKey(WarpReduce<Highest>(rules::OrderKey(highest_)));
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
__device__ __forceinline__ float HighestNumber(const Chunk& chunk) {
  float highest = -rules::kInfinity;
#pragma unroll
  for (int i = 0; i < Format::kPerChunk; ++i) highest = fmaxf(highest, Format::Score(chunk, i));
  return highest;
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

struct Overview {
  float highest;  // NaN if any allowed score is.
  float rough_weight;

  __device__ int32_t Status() const {
    if (isnan(highest)) return LOGITD_ROW_NAN;
    return highest >= rules::kLowest ? LOGITD_ROW_OK : LOGITD_ROW_EMPTY;
  }
};

struct LeaveChunk {
  __device__ void operator()(int32_t /*id*/, Chunk& /*chunk*/) const {}
};

// Summarizes a member's slice into its own shared memory, and ends with a barrier. `on_chunk` sees
// each chunk first. NaN is an error, unless kNanIsForbidden makes it count as -inf.
template <typename Format, bool kNanIsForbidden = false, typename OnChunk = LeaveChunk>
__device__ __forceinline__ void ReadSlice(const Row& row, Member member, float rate,
                                          OnChunk on_chunk = {}) {
  Workspace& shared = Shared();
  const Slice slice = SliceOf(row.chunks, member);
  const int lanes_per_summary = 1 << min(row.span_bits, 5);
  const bool warps_share_summaries = row.span_bits > 5;
  if (Thread() == 0) {
    shared.row = row;
    shared.claimed = 0;
  }
  if (warps_share_summaries) {
    ForThreads(row.summaries, [&](int32_t i) { shared.summaries[i] = -rules::kInfinity; });
    __syncthreads();
  }

  const bool has_edge = member.rank == 0 && Thread() < EdgeCount<Format>(row);
  const Entry edge = has_edge ? EdgeEntry<Format>(row, Thread()) : Entry{};
  Tally tally(rate);
#pragma unroll 1
  for (int32_t base = slice.begin + WarpId() * 32; base < slice.end;
       base += kThreads * kLoadsInFlight) {
    ChunkIds ids;
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int32_t id = base + i * kThreads + LaneId();
      ids[i] = id < slice.end ? id : -1;
    }
    Chunks chunks;
    LoadChunks<Format>(row, ids, chunks);

    float highest[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (ids[i] >= 0) on_chunk(ids[i], chunks[i]);
      highest[i] = Format::HighestOrNan(chunks[i]);
      if (kNanIsForbidden && isnan(highest[i])) highest[i] = HighestNumber<Format>(chunks[i]);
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
#pragma unroll 1
    for (int distance = 1; distance < lanes_per_summary; distance *= 2) {
#pragma unroll
      for (float& own : highest) own = MaxOrNan(own, __shfl_xor_sync(kAllLanes, own, distance));
    }
    if ((LaneId() & (lanes_per_summary - 1)) == 0) {
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        if (ids[i] < 0) continue;
        float& summary = shared.summaries[ids[i] >> row.span_bits];
        if (warps_share_summaries) {
          AtomicRaise(summary, highest[i]);
        } else {
          summary = highest[i];
        }
      }
    }
  }
  const auto add_loose = [&](int32_t /*token*/, const float(&score)[1]) {
    tally.Raise(kNanIsForbidden ? fmaxf(score[0], -rules::kInfinity) : score[0]);
    if (rate == 0) return;
    tally.Rebase();
    tally.Weigh(score);
  };
  if (has_edge) {
    shared.edges[Thread()] = edge;
    add_loose(edge.token, {edge.score});
  }
  VisitEntries(row.overlay.edits, row.overlay.edit_count, member.rank * kThreads + Thread(),
               member.of * kThreads, add_loose);
  const Partial partial = tally.OfWarp();
  if (LaneId() == 0) shared.partials[member.rank * kWarps + WarpId()] = partial;
  __syncthreads();
}

// Sends what ReadSlice found to the leader, who must then Team::Wait. Needs Team::CheckIn first.
__device__ __forceinline__ void ReportToLeader(const Row& row) {
  Workspace& shared = Shared();
  if (Team::Size() == 1) return;
  Team::Wait();
  if (!Team::IsLeader()) {
    Workspace& leader = *Team::In(0, &shared);
    const Slice slice = SliceOf(row.chunks, ThisMember());
    const int32_t first = slice.begin >> row.span_bits;
    const int32_t count = (slice.end - slice.begin + (1 << row.span_bits) - 1) >> row.span_bits;
    ForThreads(count,
               [&](int32_t i) { leader.summaries[first + i] = shared.summaries[first + i]; });
    if (const int i = Team::Rank() * kWarps + Thread(); Thread() < kWarps) {
      leader.partials[i] = shared.partials[i];
    }
  }
  Team::Arrive();
}

__device__ __forceinline__ Overview CombinePartials(int members, float rate) {
  Tally tally(rate);
#pragma unroll 1
  for (int i = LaneId(); i < members * kWarps; i += 32) tally.Add(Shared().partials[i]);
  const Partial whole = tally.OfWarp();
  return {whole.highest, whole.weight};
}

}  // namespace logitd::cuda
