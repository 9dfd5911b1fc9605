// Exactly the k best tokens, the lowest ID first among equal scores.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/candidates.cuh"
#include "kernels/cuda/cut.cuh"
#include "kernels/cuda/list.cuh"
#include "kernels/cuda/sort.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {

// Ranks the tokens that tie at one score by ID, so that FindCut can choose among them.
struct ByLowestId {
  static constexpr float kBest = LOGITD_MAX_COLUMNS;
  float tied_score;

  template <int N>
  __device__ void operator()(int32_t first_token, float (&scores)[N]) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      scores[i] = scores[i] == tied_score ? kBest - static_cast<float>(first_token + i) : NAN;
    }
  }
  __device__ float Floor(float /*floor*/) const { return tied_score; }
};

// The last place of a ranking: everything with a higher score or, at this one, up to this token.
struct Boundary {
  float score;
  int32_t token;

  __device__ bool Admits(int32_t other_token, float other_score) const {
    return other_score > score || (other_score == score && other_token <= token);
  }
};

template <typename Format>
__device__ __forceinline__ int32_t FindLastTie(Source<Format> source, Cut cut) {
  const Cut last = FindCut(source, 0, ByLowestId::kBest, ByCount{cut.room}, ByLowestId{cut.score});
  return static_cast<int32_t>(ByLowestId::kBest - last.score);
}

// Has the leader call emit(place, token, score) for the k best tokens at or above `floor`, from a
// list of at most kShortlistCapacity entries that holds them.
template <typename Emit>
__device__ __forceinline__ void RankFew(int32_t listed, int32_t k, float floor, Emit emit) {
  if (!Team::IsLeader() || WarpId() * (32 / kThreadsPerEntry) >= listed) return;
  const Entry* list = Shared().list;
  const int own = min(Thread() / kThreadsPerEntry, listed - 1);
  const Entry entry = list[own];
  int32_t place = 0;
#pragma unroll 4
  for (int i = Thread() % kThreadsPerEntry; i < listed; i += kThreadsPerEntry)
    place += Outranks(list[i], entry) ? 1 : 0;
  place = SumOverNeighbours<kThreadsPerEntry>(place);
  if (Thread() == own * kThreadsPerEntry && place < k && entry.score >= floor)
    emit(place, entry.token, entry.score);
}

// Likewise, if k of the row's first kThreads tokens have its highest score, as in a blank row.
template <typename Format, typename Emit>
__device__ __forceinline__ bool RankFirstTies(int32_t k, float highest, Emit emit) {
  const Row& row = Shared().row;
  const bool ties = Thread() < row.length && ScoreOf<Format>(row, Thread()) == highest;
  int32_t count = 0;
  const int32_t place = BlockPrefixSum(ties ? 1 : 0, count);
  if (LeadersValue(count) < k) return false;
  if (Team::IsLeader() && ties && place < k) emit(place, Thread(), highest);
  return true;
}

// Likewise for any row, and returns how many there were. A long ranking is made a part at a time,
// to need no scratch memory. `known` may be a list that already holds them, if one part will do.
template <typename Format, typename Emit>
__device__ __forceinline__ int32_t Rank(Source<Format> known, int32_t k, float floor, float highest,
                                        bool sorted, Emit emit) {
  Workspace& shared = Shared();
  Boundary previous{rules::kInfinity, -1};
  int32_t done = 0;
  while (done < k && highest >= floor) {
    // Find where the part ends, and have it in the list.
    const int32_t part = min(k - done, sorted ? kSortCapacity : kListCapacity);
    const Candidates candidates = known.IsListed()
                                      ? Candidates<Format>{known, floor}
                                      : FindGathered<Format>(done + part, floor, highest);
    const Cut cut = candidates.TopKCut(done + part, highest);
    const Boundary boundary{cut.score,
                            cut.room > 0 ? FindLastTie(candidates.source, cut) : cut.last_token};
    const auto is_in_part = [&](int32_t token, float score) {
      return boundary.Admits(token, score) && !previous.Admits(token, score);
    };
    int32_t listed = candidates.source.listed;
    if (!candidates.source.IsListed()) {
      AppendFromRow<Format>(cut.score, is_in_part);
      listed = FinishRoster(Crew::OfTeam(), Roster::OfList());
      if (listed > part) break;  // The row has changed.
    }

    // Place it.
    __syncthreads();
    const bool emits = Team::IsLeader();
    ForThreads(listed, [&](int32_t i) {
      const auto [token, score] = shared.list[i];
      if (!is_in_part(token, score)) return;
      const int32_t place = atomicAdd(shared.claimed, 1);
      if (place >= part || !emits) return;
      if (sorted) {
        shared.rank_keys[place] = rules::RankKey(score, token);
      } else {
        emit(done + place, token, score);
      }
    });
    const int32_t count = min(FinishRoster(Crew::OfBlock(), Roster::OfList()), part);
    if (sorted && emits) {
      EmitSorted(count, [&](int32_t place, int32_t token, float score) {
        emit(done + place, token, score);
      });
    }
    done += count;
    if (count < part) break;
    previous = boundary;
  }
  return done;
}

}  // namespace logitd::cuda
