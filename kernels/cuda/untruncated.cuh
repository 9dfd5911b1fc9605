// The short way to a token that is greedy or drawn from all that a row allows. Neither needs the
// row's highest score first, so the team meets only once.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/contest.cuh"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/keys.cuh"
#include "kernels/cuda/landing.cuh"
#include "kernels/cuda/plan.cuh"
#include "kernels/cuda/slot.cuh"
#include "kernels/cuda/summaries.cuh"
#include "kernels/rules/arrays.h"
#include "kernels/rules/number.h"

namespace logitd::cuda {

template <typename Format>
__device__ __forceinline__ int32_t ReadGreedy(const Row& row, Entry edge) {
  float highest_or_nan = edge.score;
  float highest = -rules::kInfinity;
  int32_t best_id = 0;
  Chunk best = ChunkOf(Format::kMinusInfinity);
  ForEachTile<Format>(row, [&](int32_t first_id, Chunk(&chunks)[kTileSlots]) {
#pragma unroll
    for (int i = 0; i < kTileSlots; ++i) {
      const float score = Format::HighestOrNan(chunks[i]);
      highest_or_nan = MaxOrNan(highest_or_nan, score);
      if (score > highest) {
        highest = score;
        best_id = first_id + i * kThreads;
        best = chunks[i];
      }
    }
  });
  int position = 0;
#pragma unroll
  for (int i = Format::kPerChunk - 1; i >= 0; --i) {
    if (Format::Score(best, i) == highest) position = i;
  }
  const uint64_t own =
      rules::Max(rules::RankKey(highest, FirstToken<Format>(row, best_id) + position),
                 rules::RankKey(edge.score, edge.token));
  const uint64_t key = Reduce<Highest>(Crew::OfTeam(), isnan(highest_or_nan) ? ~uint64_t{0} : own);
  return rules::ScoreOfRankKey(key) >= rules::kLowest ? rules::TokenOfRankKey(key) : -1;
}

// Estimates z from a highest score of 0, which shifts every key alike.
struct FromZero {
  float rate;

  __device__ float Bound(float score) const { return score * rate; }
  __device__ float Of(Entry entry) const { return Bound(entry.score); }
};

template <typename Format, typename MakeNoise>
__device__ __forceinline__ int32_t ReadAndDraw(const Row& row, Entry edge, float rate,
                                               MakeNoise make_noise) {
  const Contest<Format, FromZero> contest(row, rules::kLowest, {rate});
  contest.RollAhead(make_noise);
  Summarizer<Format> summarizer(row);
  float highest = edge.score;
  ForEachTile<Format>(row, [&](int32_t /*first_id*/, Chunk(&chunks)[kTileSlots]) {
    highest = MaxOrNan(highest, summarizer.Add(chunks));
  });
  Leaders leaders;
  const float reached = contest.template Run</*kIsRolledAhead=*/true>(
      fmaf(highest, rate, -kLikelyShortfall),
      [&](float key, Entry entry) { leaders.Enter(key, entry); });
  // Lower keys were ignored. NaN and +inf settle nothing.
  leaders.second =
      fmaxf(leaders.second, reached < rules::kInfinity ? KeyToRival(reached) : rules::kInfinity);
  leaders = leaders.OfCrew(Crew::OfTeam());
  return leaders.IsSettled() ? leaders.first.token : -1;
}

// Follows StartRow, for a job that is_untruncated. Returns -1, with the workspace free, to leave a
// row to the long way: one that fails, has a near tie, or is out of f32's range.
template <typename Format>
__device__ __forceinline__ int32_t SampleUntruncated(const SampleJob& job, const Slot& slot,
                                                     Row row) {
  // A lane fetches each parameter, so that they arrive together.
  constexpr int kTemperatureLane = 3;
  static_assert(kOffset == kSeed + 1 && kStream == kSeed + 2);
  const LogitdInteger& field =
      job.fields.of[LaneId() < kTemperatureLane ? kSeed + LaneId() : kTemperature];
  const int64_t value = rules::ValueFor(field, slot.owner);
  const bool is_own = rules::HasOwn(field, slot.owner);
  row.overlay.mask = rules::MaskFor(job.batch.bitmask, slot.row);
  const Entry edge = OwnEdge<Format>(row, Thread());
  const float temperature =
      __int_as_float(__shfl_sync(kAllLanes, static_cast<int32_t>(value), kTemperatureLane));

  const float rate = RoughRate(temperature);
  if (!row.overlay.mask.valid || (temperature != 0 && isnan(rate))) {
    WaitForAllCopies();
    return -1;
  }
  if (temperature == 0 || job.fields.of[kTopK].value == 1) return ReadGreedy<Format>(row, edge);
  return ReadAndDraw<Format>(row, edge, rate, [&] {
    const auto value_of = [&](Field of) { return __shfl_sync(kAllLanes, value, of - kSeed); };
    const uint32_t own_lanes = __ballot_sync(kAllLanes, is_own);
    const auto has_own = [&](Field of) { return (own_lanes >> (of - kSeed) & 1U) != 0; };
    return NoiseOf(slot, value_of(kSeed), value_of(kOffset), value_of(kStream), has_own(kSeed),
                   has_own(kStream));
  });
}

}  // namespace logitd::cuda
