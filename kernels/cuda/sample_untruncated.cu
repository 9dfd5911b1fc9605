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

// A token or a failure, in the one register that need outlive a call.
class Outcome {
 public:
  __device__ explicit Outcome(int32_t status, int32_t token = 0)
      : code_(status == LOGITD_ROW_OK ? token : ~status) {}

  __device__ int32_t status() const { return code_ >= 0 ? LOGITD_ROW_OK : ~code_; }
  __device__ int32_t token() const { return code_; }

 private:
  int32_t code_;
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
  return Outcome(StatusOf(true, rules::ScoreOfRankKey(key)), rules::TokenOfRankKey(key));
}

// Estimates z from a highest score of 0, which shifts every key alike.
struct FromZero {
  float rate;
  float unit;

  __device__ float Unit() const { return unit; }
  __device__ float ScoreAt(float z) const { return z * unit; }
  __device__ float Of(Entry entry) const { return entry.score * rate; }
};

// For a row that fails, has a near tie, or is out of f32's range. Its summaries serve again.
template <typename Format>
__device__ __noinline__ Outcome Settle(float own_highest, float best_key) {
  Plan& plan = Shared().plan;
  const float temperature = plan.Real(kTemperature);
  if (Thread() == 0) plan.draw_scale = rules::Scale(temperature);
  const float highest = HighestOf(Crew::OfTeam(), own_highest);
  if (const int32_t status = StatusOf(true, highest); status != LOGITD_ROW_OK)
    return Outcome(status);
  const float estimate = KeyToRival(best_key) - highest * RoughRate(temperature);
  const Winner winner = DrawExactly<Format>(
      {}, rules::kLowest, estimate < rules::kInfinity ? estimate : -rules::kInfinity, PlainOdds{},
      {highest, rules::Purpose::kSample, 0});
  return Outcome(LOGITD_ROW_OK, winner.token);
}

template <typename Format>
__device__ __forceinline__ Outcome ReadAndDraw(const Row& row, float temperature,
                                               const rules::Coordinates& coordinates) {
  KeepRow(row);
  if (Thread() == kThreads - 1) Shared().plan.fields[kTemperature] = __float_as_int(temperature);
  const float rate = RoughRate(temperature);
  Contest<Format, FromZero> contest(row, {rules::kLowest, rules::kLowest},
                                    {rate, temperature * static_cast<float>(rules::kLn2)});
  const FirstMasks<Format> masks(row);
  contest.RollAhead(coordinates);
  const Lookup<Format> edge = OwnEdge<Format>(row);
  float highest = -rules::kInfinity;
  const Summaries summaries(row);
  ForEachTile<Format>(row, masks, [&](int tile, Chunk(&chunks)[kTileSlots]) {
    highest = MaxOrNan(highest, summaries.Add<Format>(tile, chunks));
  });
  highest = MaxOrNan(highest, edge.Get(row).score);
  Mail::AwaitTeam();
  Leaders leaders;
  const float reached = contest.template Run</*kIsRolledAhead=*/true>(
      fmaf(highest, rate, -kLikelyShortfall),
      [&](float key, Entry entry) { leaders.Enter(key, entry); });
  leaders.AllowFor(reached);
  leaders = leaders.OfCrew(Crew::OfTeam());
  if (leaders.IsSettled()) [[likely]]
    return Outcome(LOGITD_ROW_OK, leaders.first.token);
  return Settle<Format>(highest, leaders.best);
}

struct Parameters {
  float temperature;
  bool is_valid;
  rules::Coordinates coordinates;
};

// A lane fetches each, so that they arrive together.
__device__ __forceinline__ Parameters Fetch(const Fields& fields, const Slot& slot) {
  constexpr int kTemperatureLane = 3;
  static_assert(kOffset == kSeed + 1 && kStream == kSeed + 2);
  const LogitdInteger& field =
      fields.of[LaneId() < kTemperatureLane ? kSeed + LaneId() : kTemperature];
  const int64_t value = rules::ValueFor(field, slot.owner);
  const uint32_t own_lanes = __ballot_sync(kAllLanes, rules::HasOwn(field, slot.owner));
  const auto value_of = [&](Field of) { return __shfl_sync(kAllLanes, value, of - kSeed); };
  const auto has_own = [&](Field of) { return (own_lanes >> (of - kSeed) & 1U) != 0; };
  const float temperature =
      __int_as_float(__shfl_sync(kAllLanes, static_cast<int32_t>(value), kTemperatureLane));
  return {temperature, rules::Filters{.temperature = temperature}.Fault() == nullptr,
          CoordinatesOf(slot, value_of(kSeed), value_of(kOffset), value_of(kStream), has_own(kSeed),
                        has_own(kStream))};
}

template <typename Format>
__device__ __forceinline__ Outcome Sample(const SampleJob& job, const Slot& slot) {
  Row row = StartRow<Format, /*kStaggers=*/true>(job.batch, slot);
  const LogitdInteger* fields = job.fields.of;
  Parameters parameters{
      __int_as_float(static_cast<int32_t>(fields[kTemperature].value)), true,
      CoordinatesOf(slot, fields[kSeed].value, fields[kOffset].value, fields[kStream].value)};
  if (job.fields.has_arrays) parameters = Fetch(job.fields, slot);
  row.overlay.mask = rules::MaskFor(job.batch.bitmask, slot.row);
  if (!row.overlay.mask.valid || !parameters.is_valid) [[unlikely]] {
    WaitForAllCopies();
    return Outcome(LOGITD_ROW_INVALID);
  }
  if (parameters.temperature == 0 || fields[kTopK].value == 1) return ReadGreedy<Format>(row);
  return ReadAndDraw<Format>(row, parameters.temperature, parameters.coordinates);
}

template <typename Format>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    UntruncatedSampleKernel(const __grid_constant__ SampleJob job) {
  const Slot slot = OpenSlot(job.batch);
  if (slot.row < 0) return;
  const Outcome outcome = Sample<Format>(job, slot);
  PutToken(job, outcome.status(), outcome.token());
}

}  // namespace

cudaError_t LaunchUntruncatedSample(const SampleJob& job, cudaStream_t stream) {
  return WithFormat(job.batch.logits.dtype, [&]<typename Format>(Format) {
    return GridOf<UntruncatedSampleKernel<Format>>(kBytesWithoutDraws)
        .LaunchBatch(job, stream, kQuietSplitting);
  });
}

}  // namespace logitd::cuda
