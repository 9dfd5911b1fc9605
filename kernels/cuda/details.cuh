// A row's optional outputs: its kept set, logprobs, ranks and entropy. They start out cleared,
// and the whole team works them out for its leader to write.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/ranking.cuh"
#include "kernels/cuda/slot.cuh"
#include "kernels/cuda/summarize.cuh"
#include "kernels/cuda/totals.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/arrays.h"
#include "kernels/rules/parameters.h"
#include "kernels/rules/probability.h"

namespace logitd::cuda {

// The tokens at or above a floor.
template <typename Format>
struct TokenSet {
  Source<Format> source;
  float floor;
  float highest;
};

// Sets a bit for each token, a stretch of the row at a time, and lists the bits in order.
template <typename Format>
__device__ __noinline__ void ListAscending(TokenSet<Format> set, int32_t* ids, int32_t capacity) {
  constexpr int kWords = sizeof(Workspace::bitmap) / sizeof(uint32_t);
  constexpr int kWordsPerThread = kWords / kThreads;
  uint32_t* own = Shared().bitmap + Thread() * kWordsPerThread;
  int32_t listed = 0;
  for (int32_t start = 0; start < Shared().row.length; start += kWords * 32) {
    for (int i = 0; i < kWordsPerThread; ++i) own[i] = 0;
    __syncthreads();
    set.source.ForEach(InList(), set.floor, [&](int32_t first_token, const auto& scores) {
      const auto is_in = [&](int32_t /*token*/, float score) { return score >= set.floor; };
      for (uint32_t chosen = Choose(first_token, scores, is_in); chosen != 0;
           chosen &= chosen - 1) {
        const int32_t bit = first_token - start + __ffs(static_cast<int>(chosen)) - 1;
        if (bit >= 0 && bit < kWords * 32) atomicOr(&Shared().bitmap[bit >> 5], 1U << (bit & 31));
      }
    });
    const Crew crew = set.source.crew();
    crew.Sync();
    if (Team::IsLeader()) {
      for (int rank = 1; rank < crew.size; ++rank) {
        for (int i = 0; i < kWordsPerThread; ++i) own[i] |= Team::Read(rank, own[i]);
      }
    }
    crew.Sync();
    if (!Team::IsLeader()) continue;

    int32_t count = 0;
    for (int i = 0; i < kWordsPerThread; ++i) count += __popc(own[i]);
    int32_t total = 0;
    int32_t place = listed + BlockPrefixSum(count, total);
    for (int i = 0; i < kWordsPerThread; ++i) {
      const int32_t first_token = start + (Thread() * kWordsPerThread + i) * 32;
      for (uint32_t word = own[i]; word != 0 && place < capacity; word &= word - 1) {
        ids[place++] = first_token + __ffs(static_cast<int>(word)) - 1;
      }
    }
    listed += total;
    __syncthreads();
  }
}

template <typename Format>
__device__ __forceinline__ void WriteKeptSet(const LogitdDetails& details, int64_t slot,
                                             int64_t cap, TokenSet<Format> kept,
                                             int32_t drawn_token) {
  const bool is_greedy = Shared().plan.is_greedy;
  const int32_t size = is_greedy ? 1 : TotalCount(kept.source, kept.floor);
  if (IsWriter()) details.kept_sizes[slot] = size;
  if (details.kept_ids == nullptr || size > cap) return;
  int32_t* ids = details.kept_ids + slot * details.kept_width;
  if (!is_greedy) {
    ListAscending(kept, ids, size);
  } else if (IsWriter()) {
    ids[0] = drawn_token;
  }
}

// Replaces the workspace's row by the logits as they were sent, and returns their highest.
template <typename Format>
__device__ __noinline__ float SummarizeRawLogits() {
  Row row = Shared().row;
  row.overlay = {};
  __syncthreads();
  StartReading<Format>(row);
  return ReadRow<Format, /*kNanIsForbidden=*/true>(row).highest;
}

// The row's draws are in Shared().drawn. Leaves the workspace unfit for anything else.
template <typename Format>
__device__ __forceinline__ void WriteLogprobs(const SampleJob& job, Slot slot,
                                              TokenSet<Format> kept, int32_t draws) {
  const LogitdDetails& details = job.details;
  const Row& row = Shared().row;
  const rules::Wishes wishes = Shared().plan.Wishes();
  const rules::Filters filters = Shared().plan.Filters();
  const auto top_count =
      static_cast<int32_t>(details.top_ids.data != nullptr ? wishes.logprobs : 0);

  TokenSet<Format> set = kept;
  set.floor = rules::LogprobFloor(filters, wishes.mode, kept.floor);
  if (set.floor < kept.floor) set.source = {};
  if (wishes.mode == LOGITD_LOGPROBS_RAW && row.overlay.mask.present) {
    kept.source = {};
    set = {{}, set.floor, SummarizeRawLogits<Format>()};
  }
  const rules::Scale scale(set.highest, rules::LogprobTemperature(filters, wishes.mode));
  uint64_t weight = 0;
  if (wishes.entropy != 0 && details.entropies != nullptr) {
    const WeightAndSurprise totals = TotalWeightAndSurprise(set.source, set.floor, scale);
    weight = totals.of[0];
    if (IsWriter()) details.entropies[slot.index] = rules::Entropy(weight, totals.of[1]);
  } else {
    weight = TotalWeight(set.source, set.floor, scale);
  }
  const double log_total = rules::LogTotal(weight);
  const auto score_of = [&](int64_t id) {
    return rules::IsToken(id, row.length) ? ScoreOf<Format>(row, static_cast<int32_t>(id)) : NAN;
  };
  const auto logprob_of = [&](float score) {
    return score >= set.floor ? rules::Logprob(scale, score, log_total) : -rules::kInfinity;
  };

  if (details.named_logprobs != nullptr && Team::IsLeader()) {
    const LogitdLists& named = details.logprob_token_ids;
    const rules::ListSpan span = rules::SpanFor(named, slot.owner);
    ForThreads(span.length, [&](int64_t i) {
      details.named_logprobs[slot.index * named.max_length + i] =
          logprob_of(score_of(rules::At(named.ids, span.start + i)));
    });
  }
  // Top-k's list, if there is one, holds all that is above a drawn token, and often the top N.
#pragma unroll 1
  for (int32_t draw = 0; wishes.logprobs >= 0 && details.ranks != nullptr && draw < draws; ++draw) {
    const int64_t at = slot.index * job.draws + draw;
    const float score = LeadersValue(score_of(Shared().drawn[draw]));
    const int32_t higher =
        score < set.highest ? TotalCount(kept.source, rules::NextAbove(score)) : 0;
    if (IsWriter()) {
      details.token_logprobs[at] = logprob_of(score);
      details.ranks[at] = higher + 1;
    }
  }
  Rank<Format>(kept.source.listed >= top_count ? kept.source : set.source, top_count, set.floor,
               set.highest, /*sorted=*/true, [&](int32_t place, int32_t token, float score) {
                 const int64_t at = slot.index * details.top_width + place;
                 rules::Put(details.top_ids, at, token);
                 details.top_logprobs[at] = logprob_of(score);
               });
}

__device__ __forceinline__ bool WantsKeptSet(const LogitdDetails& details,
                                             const rules::Wishes& wishes) {
  return wishes.kept_cap >= 0 && details.kept_sizes != nullptr;
}

__device__ __forceinline__ bool WantsLogprobs(const LogitdDetails& details,
                                              const rules::Wishes& wishes, int32_t owner) {
  return wishes.logprobs >= 0 || wishes.entropy != 0 ||
         rules::SpanFor(details.logprob_token_ids, owner).length > 0;
}

}  // namespace logitd::cuda
