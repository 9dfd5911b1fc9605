// A row's logprobs, ranks and entropy. They start out cleared, and the whole team works them out
// for its leader to write.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/notes.cuh"
#include "kernels/cuda/ranking.cuh"
#include "kernels/cuda/summarize.cuh"
#include "kernels/cuda/totals.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/arrays.h"
#include "kernels/rules/parameters.h"
#include "kernels/rules/probability.h"

namespace logitd::cuda {

// All that it knows is in the plan and the notes. Each step ends by calling the next, and so keeps
// nothing across that call.
template <typename Format>
class Logprobs {
 public:
  // For one thread, once the plan has its fields.
  static __device__ __forceinline__ void Prepare(rules::ListSpan named, const Row& row) {
    Notes<Format>& notes = Notes<Format>::Own();
    const rules::Filters filters = Shared().plan.Filters();
    const rules::Wishes wishes = Wishes();
    notes.named = named;
    notes.wants_logprobs = wishes.logprobs >= 0 || wishes.entropy != 0 || named.length > 0;
    notes.logprob_scale = rules::Scale(rules::LogprobTemperature(filters, wishes.mode));
    const bool is_cut =
        filters.Truncates(row.length) && rules::LogprobFloor(filters, wishes.mode, 0) == 0;
    notes.weighs_counts =
        notes.wants_logprobs && !is_cut && row.overlay.edit_count == 0 && !AreOfOtherScores(row);
    notes.needs_pass = false;
  }

  // As ReadRow, but where the row's counts can give its total weight, they spare a second read.
  template <bool kNanIsForbidden = false>
  static __device__ __forceinline__ Overview Read(const Row& row, Counting counting) {
    if (WeighsCounts() && counting == Counting::kNone) counting = Counting::kForCaller;
    return ReadRow<Format, kNanIsForbidden>(row, counting, [](float highest) {
      if (WeighsCounts()) WeighCounts(highest);
    });
  }

  // The row's draws are in Shared().drawn. Leaves the workspace unfit for anything else.
  static __device__ __forceinline__ void Write() {
    AreOfOtherScores(Shared().row) ? ReadRawLogits() : Weigh();
  }

 private:
  static __device__ const LogitdDetails& Details() { return Notes<Format>::Own().details; }
  static __device__ int64_t Slot() { return Notes<Format>::Own().slot; }
  static __device__ bool WeighsCounts() {
    return LogitBins<Format>::kIsExact && Notes<Format>::Own().weighs_counts;
  }
  static __device__ bool WantsEntropy() {
    return Wishes().entropy != 0 && Details().entropies != nullptr;
  }
  static __device__ rules::Wishes Wishes() { return Shared().plan.Wishes(); }
  static __device__ const TokenSet<Format>& Kept() { return Notes<Format>::Own().kept; }
  static __device__ rules::Scale Scale(float highest = Kept().highest) {
    return Notes<Format>::Own().logprob_scale.At(highest);
  }
  static __device__ float Floor() {
    return rules::LogprobFloor(Shared().plan.Filters(), Wishes().mode, Kept().floor);
  }
  static __device__ bool AreOfOtherScores(const Row& row) {
    return Wishes().mode == LOGITD_LOGPROBS_RAW && row.overlay.mask.present;
  }

  // For the leader, once the total is known.
  static __device__ float Of(float score) {
    const double log_total = Notes<Format>::Own().log_totals[WarpId()];
    return score >= Floor() ? rules::Logprob(Scale(), score, log_total) : -rules::kInfinity;
  }

  static __device__ float ScoreOfId(int64_t id) {
    const Row& row = Shared().row;
    return rules::IsToken(id, row.length) ? ScoreOf<Format>(row, static_cast<int32_t>(id)) : NAN;
  }

  // Ends with a barrier.
  static __device__ __forceinline__ void WeighCounts(float highest) {
    Notes<Format>& notes = Notes<Format>::Own();
    const rules::Scale scale = Scale(highest);
    WeightAndSurprise totals = WeighOwnBins<Format>(scale, Wishes().entropy != 0);
    if (Thread() < 4 && !WeighAlike<Format>(LogitBins<Format>::AtLimit(Thread()), scale))
      notes.needs_pass = true;
#pragma unroll
    for (uint64_t& total : totals.of) total = WarpReduce<Add>(total);
    if (LaneId() == 0) notes.weights[WarpId()] = totals;
    __syncthreads();
  }

  // Replaces the row by the logits as they were sent.
  static __device__ __noinline__ void ReadRawLogits() {
    Notes<Format>& notes = Notes<Format>::Own();
    Row row = Shared().row;
    row.overlay = {};
    if (Thread() == 0) notes.weighs_counts = true;
    __syncthreads();
    StartReading<Format>(row);
    const float highest = Read</*kNanIsForbidden=*/true>(row, Counting::kNone).highest;
    if (Thread() == 0) notes.kept = {{}, rules::kLowest, highest};
    __syncthreads();
    Weigh();
  }

  // Of the tokens that the logprobs are over.
  static __device__ Source<Format> Holder() {
    return Wishes().mode == LOGITD_LOGPROBS_PROCESSED ? Kept().source : Source<Format>();
  }

  // Members may differ in how they find their parts, since no way has a barrier.
  static __device__ __forceinline__ void Weigh() {
    const Notes<Format>& notes = Notes<Format>::Own();
    WriteAll(WeighsCounts() && !notes.needs_pass
                 ? (LaneId() == 0 ? notes.weights[WarpId()] : WeightAndSurprise{})
             : WantsEntropy() ? OwnWeightAndSurprise(Holder(), Floor(), Scale())
                              : WeightAndSurprise{{OwnWeight(Holder(), Floor(), Scale())}});
  }

  static __device__ __noinline__ void WriteAll(WeightAndSurprise own) {
    const auto [weight, surprise] = Reduce<Add>(Holder().crew(), own).of;
    if (Team::IsLeader()) {
      if (LaneId() == 0) Notes<Format>::Own().log_totals[WarpId()] = rules::LogTotal(weight);
      __syncwarp();
      // The first and last warps have more to do.
      if (Thread() == 3 * kThreads / 4 && WantsEntropy())
        Details().entropies[Slot()] = rules::Entropy(weight, surprise);
      if (Details().named_logprobs != nullptr) WriteNamed();
    }
    if (Wishes().logprobs >= 0 && Details().ranks != nullptr)
      Kept().source.IsListed() ? WriteListedDraws() : WriteDraws();
    if (TopCount() <= 0 || Details().top_ids.data == nullptr) return;
    const Source<Format> source = Kept().source.listed >= TopCount() ? Kept().source : Holder();
    source.IsListed() ? WriteTop({source}) : FindTop();
  }

  static __device__ __forceinline__ void WriteNamed() {
    const LogitdLists& named = Details().logprob_token_ids;
    const rules::ListSpan span = Notes<Format>::Own().named;
    ForThreads(span.length, [&](int64_t i) {
      Details().named_logprobs[Slot() * named.max_length + i] =
          Of(ScoreOfId(rules::At(named.ids, span.start + i)));
    });
  }

  static __device__ int32_t Draws() { return static_cast<int32_t>(Shared().plan.fields[kDraws]); }
  static __device__ int64_t PlaceOfDraw(int32_t draw) {
    return Slot() * Notes<Format>::Own().draws + draw;
  }

  // Top-k's list holds each drawn token and all above it. A warp takes each, the last warp first.
  static __device__ __forceinline__ void WriteListedDraws() {
    if (!Team::IsLeader()) return;
    const auto for_entries = [](auto use) {
#pragma unroll 1
      for (int32_t i = LaneId(); i < Kept().source.listed; i += 32) use(Shared().list[i]);
    };
#pragma unroll 1
    for (int32_t draw = kWarps - 1 - WarpId(); draw < Draws(); draw += kWarps) {
      const int32_t token = Shared().drawn[draw];
      float score = -rules::kInfinity;
      for_entries([&](Entry entry) { score = entry.token == token ? entry.score : score; });
      score = WarpHighest(score);
      int32_t higher = 0;
      for_entries([&](Entry entry) { higher += entry.score > score ? 1 : 0; });
      higher = WarpReduce<Add>(higher);
      if (LaneId() != 0) continue;
      Details().token_logprobs[PlaceOfDraw(draw)] = Of(score);
      Details().ranks[PlaceOfDraw(draw)] = higher + 1;
    }
  }

  static __device__ __forceinline__ void WriteDraws() {
#pragma unroll 1
    for (int32_t draw = 0; draw < Draws(); ++draw) {
      const float score = LeadersValue(ScoreOfId(Shared().drawn[draw]));
      if (IsWriter()) Details().token_logprobs[PlaceOfDraw(draw)] = Of(score);
      const int32_t higher =
          score < Kept().highest ? CountFrom(Source<Format>(), rules::NextAbove(score)) : 0;
      if (IsWriter()) Details().ranks[PlaceOfDraw(draw)] = higher + 1;
    }
  }

  static __device__ int32_t TopCount() { return static_cast<int32_t>(Wishes().logprobs); }

  static __device__ __forceinline__ void PutTop(int32_t place, int32_t token, float score) {
    const int64_t at = Slot() * Details().top_width + place;
    rules::Put(Details().top_ids, at, token);
    Details().top_logprobs[at] = Of(score);
  }

  static __device__ __noinline__ void FindTop() {
    if (!(Kept().highest >= Floor())) return;
    __syncthreads();
    WriteTop(FindCandidates<Format>(TopCount(), Floor(), Kept().highest));
  }

  static __device__ __forceinline__ void WriteTop(const Candidates<Format>& candidates) {
    const Source<Format> source = candidates.source;
    if (source.IsListed() && source.listed <= kShortlistCapacity) [[likely]]
      return RankFew(source.listed, TopCount(), Floor(), PutTop);
    WriteTopOfMany(source, candidates.is_tied_at_top);
  }

  static __device__ __noinline__ void WriteTopOfMany(Source<Format> source, bool is_tied_at_top) {
    if (is_tied_at_top && RankFirstTies<Format>(TopCount(), Kept().highest, PutTop)) return;
    __syncthreads();
    Rank<Format>(source, TopCount(), Floor(), Kept().highest, /*sorted=*/true, PutTop);
  }
};

}  // namespace logitd::cuda
