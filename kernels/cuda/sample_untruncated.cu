// One token a row that is greedy or drawn from all that the row allows. Neither needs a plan,
// peaks, or the row's highest score beforehand.
#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/contest.cuh"
#include "kernels/cuda/draw.cuh"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/keys.cuh"
#include "kernels/cuda/sample.cuh"
#include "kernels/cuda/slot.cuh"
#include "kernels/cuda/summaries.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/rules/arrays.h"
#include "kernels/rules/number.h"

namespace logitd::cuda {
namespace {

struct Outcome {
  int32_t status;
  int32_t token = -1;
};

template <typename Format>
__device__ __forceinline__ Outcome ReadGreedy(const Row& row) {
  const Lookup<Format> edge = OwnEdge<Format>(row);
  Mail::AwaitTeam();
  float highest_or_nan = -rules::kInfinity;
  float highest = -rules::kInfinity;
  int32_t best_id = 0;
  Chunk best = ChunkOf(Format::kMinusInfinity);
  ForEachTile<Format>(row, [&](int tile, Chunk(&chunks)[kTileSlots]) {
#pragma unroll
    for (int i = 0; i < kTileSlots; ++i) {
      const float score = Format::HighestOrNan(chunks[i]);
      highest_or_nan = MaxOrNan(highest_or_nan, score);
      if (score > highest) {
        highest = score;
        best_id = OwnChunk(row, tile, i);
        best = chunks[i];
      }
    }
  });
  int position = 0;
#pragma unroll
  for (int i = Format::kPerChunk - 1; i >= 0; --i) {
    if (Format::Score(best, i) == highest) position = i;
  }
  const Entry loose = edge.Get(row);
  const uint64_t own =
      rules::Max(rules::RankKey(highest, FirstToken<Format>(row, best_id) + position),
                 rules::RankKey(loose.score, loose.token));
  const bool has_nan = isnan(MaxOrNan(highest_or_nan, loose.score));
  const uint64_t key = Reduce<Highest>(Crew::OfTeam(), has_nan ? ~uint64_t{0} : own);
  return {StatusOf(true, rules::ScoreOfRankKey(key)), rules::TokenOfRankKey(key)};
}

// Estimates z from a highest score of 0, which shifts every key alike.
struct FromZero {
  float rate;

  __device__ float Unit() const { return __fdividef(1, rate); }
  __device__ float ScoreAt(float z) const { return z * Unit(); }
  __device__ float Bound(float score) const { return score * rate; }
  __device__ float Of(Entry entry) const { return Bound(entry.score); }
};

template <typename Format, typename MakeNoise>
__device__ __forceinline__ Outcome ReadAndDraw(const Row& row, float temperature,
                                               MakeNoise make_noise) {
  KeepRow(row);
  if (Thread() == kThreads - 1) Shared().plan.fields[kTemperature] = __float_as_int(temperature);
  const float rate = RoughRate(temperature);
  Contest<Format, FromZero> contest(row, rules::kLowest, {rate});
  contest.RollAhead(make_noise);
  Mail::AwaitTeam();
  float highest = OwnEdge<Format>(row).Get(row).score;
  ForEachTile<Format>(row, [&](int tile, Chunk(&chunks)[kTileSlots]) {
    highest = MaxOrNan(highest, Summaries::Add<Format>(tile, chunks));
  });
  Leaders leaders;
  const float reached = contest.template Run</*kIsRolledAhead=*/true>(
      fmaf(highest, rate, -kLikelyShortfall),
      [&](float key, Entry entry) { leaders.Enter(key, entry); });
  // Lower keys were ignored. NaN and +inf settle nothing.
  leaders.second =
      fmaxf(leaders.second, reached < rules::kInfinity ? KeyToRival(reached) : rules::kInfinity);
  leaders = leaders.OfCrew(Crew::OfTeam());
  if (leaders.IsSettled()) [[likely]]
    return {LOGITD_ROW_OK, leaders.first.token};

  // A row that fails, has a near tie, or is out of f32's range. Its summaries serve again.
  if (Thread() == 0) Shared().plan.draw_scale = rules::Scale(Shared().plan.Real(kTemperature));
  highest = HighestOf(Crew::OfTeam(), highest);
  if (const int32_t status = StatusOf(true, highest); status != LOGITD_ROW_OK) return {status};
  const float estimate = KeyToRival(leaders.best) - highest * rate;
  return {LOGITD_ROW_OK,
          DrawExactly<Format>({}, rules::kLowest,
                              estimate < rules::kInfinity ? estimate : -rules::kInfinity,
                              PlainOdds{}, {highest, rules::Purpose::kSample, 0})
              .token};
}

template <typename Format>
__device__ __forceinline__ Outcome Sample(const SampleJob& job, const Slot& slot) {
  Row row = StartRow<Format, /*kStaggers=*/true>(job.batch, slot);

  // A lane fetches each parameter, so that they arrive together.
  constexpr int kTemperatureLane = 3;
  static_assert(kOffset == kSeed + 1 && kStream == kSeed + 2);
  const LogitdInteger& field =
      job.fields.of[LaneId() < kTemperatureLane ? kSeed + LaneId() : kTemperature];
  const int64_t value = rules::ValueFor(field, slot.owner);
  const bool is_own = rules::HasOwn(field, slot.owner);
  row.overlay.mask = rules::MaskFor(job.batch.bitmask, slot.row);
  const float temperature =
      __int_as_float(__shfl_sync(kAllLanes, static_cast<int32_t>(value), kTemperatureLane));

  if (!row.overlay.mask.valid || rules::Filters{.temperature = temperature}.Fault() != nullptr)
      [[unlikely]] {
    WaitForAllCopies();
    return {LOGITD_ROW_INVALID};
  }
  if (temperature == 0 || job.fields.of[kTopK].value == 1) return ReadGreedy<Format>(row);
  return ReadAndDraw<Format>(row, temperature, [&] {
    const auto value_of = [&](Field of) { return __shfl_sync(kAllLanes, value, of - kSeed); };
    const uint32_t own_lanes = __ballot_sync(kAllLanes, is_own);
    const auto has_own = [&](Field of) { return (own_lanes >> (of - kSeed) & 1U) != 0; };
    return NoiseOf(slot, value_of(kSeed), value_of(kOffset), value_of(kStream), has_own(kSeed),
                   has_own(kStream));
  });
}

template <typename Format>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    UntruncatedSampleKernel(const __grid_constant__ SampleJob job) {
  const Slot slot = OpenSlot(job.batch);
  if (slot.row < 0) return;
  const auto [status, token] = Sample<Format>(job, slot);
  PutToken(job, status, token);
}

}  // namespace

cudaError_t LaunchUntruncatedSample(const SampleJob& job, cudaStream_t stream) {
  return WithFormat(job.batch.logits.dtype, [&]<typename Format>(Format) {
    return GridOf<UntruncatedSampleKernel<Format>>(kBytesWithoutDraws).LaunchBatch(job, stream);
  });
}

}  // namespace logitd::cuda
