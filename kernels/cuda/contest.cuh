// Finds the few tokens of a summarized slice that can win a draw.
//
// A group's least E bounds its noise, and a summary bounds a chunk's scores. The tokens that have
// those least E are a random 64th of all, so on any row about 64 can still beat the best of them.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/keys.cuh"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/summaries.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/noise.h"

namespace logitd::cuda {

// Among this member's unedited tokens at or above a floor. An Estimator has Of(entry) for a token's
// z, and Bound(score) for the most that any token up to that score can have.
template <typename Format, typename Estimator>
class Contest {
 public:
  // The noise is the plan's, for this purpose and draw.
  __device__ Contest(const Row& row, float floor, Estimator estimator,
                     rules::Purpose purpose = rules::Purpose::kSample, int32_t draw = 0)
      : row_(row),
        summaries_(row),
        floor_(floor),
        estimator_(estimator),
        purpose_(purpose),
        draw_(draw) {}

  // Does what needs no scores, and gives the plan its noise. Only some warps call make_noise().
  template <typename MakeNoise>
  __device__ __forceinline__ void RollAhead(MakeNoise make_noise) const {
    const int32_t pairs = Pairs(row_.begin);
    if (WarpId() * 32 >= pairs) return;
    const rules::Noise noise = make_noise();
    if (Thread() == 0) Shared().plan.noise = noise;
    ForThreads(pairs, [&](int32_t i) { Roll(noise, row_.begin, i); });
  }

  // Calls visit(key, entry) for at least the tokens that can rival both `reached` and the best of
  // the row, and returns a key that is `reached` or some token's that is higher. After RollAhead it
  // needs the whole team. Costs the list its contents.
  template <bool kIsRolledAhead = false, typename Visit>
  __device__ __forceinline__ float Run(float reached, Visit visit) const {
#pragma unroll 1
    for (int32_t first = row_.begin; true; first += kStretchChunks) {
      const bool is_first = first == row_.begin;
      const int32_t end = min(first + kStretchChunks, row_.end);
      if (kIsRolledAhead || !is_first) __syncthreads();
      const bool is_rolled = kIsRolledAhead || !ListIfFew(first, end);
      if (is_rolled) {
        if (Thread() == kThreads - 1) ListEdges(first, end);
        const float probed = Probe(first, end, kIsRolledAhead && is_first);
        reached = HighestOf(kIsRolledAhead && is_first ? Crew::OfTeam() : Crew::OfBlock(),
                            MaxOrNan(reached, probed));
        Sift(first, end, KeyToRival(reached));
        __syncthreads();
      }
      Evaluate(first, is_rolled, visit);
      if (end == row_.end) return reached;
    }
  }

 private:
  // log2 of the chunks of a group, and of a pair of them.
  static constexpr int kGroupChunkBits = rules::kGroupBits - Format::kChunkBits;
  static constexpr int kPairChunkBits = kGroupChunkBits + 1;

  __device__ rules::Noise Noise() const { return Shared().plan.noise.For(purpose_, draw_); }

  // Those of a stretch, and the next if its last chunk or the row's tail may reach into that.
  __device__ int32_t Pairs(int32_t first) const {
    return ((min(first + kStretchChunks, row_.end) + 1) >> kPairChunkBits) -
           (first >> kPairChunkBits) + 1;
  }

  static __device__ __forceinline__ void Roll(const rules::Noise& noise, int32_t first, int32_t i) {
    const rules::Noise::Pair bits = noise.GroupPair((first >> kPairChunkBits) + i);
    Shared().contest.least[2 * i] = Least::Of(bits.even);
    Shared().contest.least[2 * i + 1] = Least::Of(bits.odd);
  }

  static __device__ Least LeastOf(int32_t first, int32_t group) {
    return Shared().contest.least[group - 2 * (first >> kPairChunkBits)];
  }

  // Each thread looks up the most promising of its groups' luckiest tokens, and returns its key.
  __device__ __forceinline__ float Probe(int32_t first, int32_t end, bool is_rolled) const {
    float best_bound = -rules::kInfinity;
    float best_boost = 0;
    int32_t best_token = -1;
    ForThreads(Pairs(first), [&](int32_t i) {
      const int32_t id = first + (i << kPairChunkBits);
      if (!is_rolled) Roll(Noise(), first, i);
      if (id + (1 << kPairChunkBits) > end) return;
#pragma unroll
      for (int odd = 0; odd < 2; ++odd) {
        const Least least = Shared().contest.least[2 * i + odd];
        const int32_t token = (id << Format::kChunkBits) + odd * rules::kGroupSize + least.position;
        const float summary = summaries_.Of(max((token - row_.head) >> Format::kChunkBits, first));
        const float bound = estimator_.Bound(summary) + least.Boost();
        if (summary >= floor_ && bound > best_bound) {
          best_bound = bound;
          best_boost = least.Boost();
          best_token = token;
        }
      }
    });
    if (best_token < 0) return -rules::kInfinity;
    const Entry entry{best_token, UneditedScore<Format>(row_, best_token)};
    return entry.score >= floor_ ? estimator_.Of(entry) + best_boost : -rules::kInfinity;
  }

  // Contenders are chunks, counted from the one before the stretch. The tokens before and after the
  // row's chunks count as a chunk each.
  __device__ __forceinline__ void ListEdges(int32_t first, int32_t end) const {
    int32_t count = 0;
    if (first == row_.begin && row_.own_head > 0) Shared().contenders[count++] = 0;
    if (end == row_.end && row_.own_edges > row_.own_head) {
      Shared().contenders[count++] = static_cast<uint16_t>(end - first + 1);
    }
    Shared().contest.contenders = count;
  }

  static constexpr int kPerOctet = Summaries::kPerOctet;

  // Calls use(id, octet) for the first chunk of each octet of a stretch.
  template <typename Use>
  __device__ __forceinline__ void ForOctets(int32_t first, int32_t end, Use use) const {
    ForThreads((end - first + kPerOctet - 1) / kPerOctet, [&](int32_t i) {
      const int32_t id = first + i * kPerOctet;
      use(id, summaries_.IndexOf(id) / kPerOctet);
    });
  }

  static __device__ __forceinline__ void Enter(int32_t first, int32_t end, int32_t id,
                                               uint32_t chosen) {
    chosen &= (1U << min(end - id, kPerOctet)) - 1;
    if (chosen == 0) return;
    const int32_t place = ClaimPlaces(&Shared().contest.contenders, __popc(chosen));
    ListBits(chosen, id - first + 1, Shared().contenders + place);
  }

  // Lists all chunks that reach the floor, and says whether they are so few as to try them all.
  __device__ __forceinline__ bool ListIfFew(int32_t first, int32_t end) const {
    if (floor_ == rules::kLowest && !row_.overlay.mask.present) return false;
    if (Thread() == 0) ListEdges(first, end);
    // A first look, at one octet a thread.
    const int32_t own = first + Thread() * kPerOctet;
    const bool reaches =
        own < end &&
        Bf16::HighestOrNan(Summaries::Octet(summaries_.IndexOf(own) / kPerOctet)) >= floor_;
    if (__syncthreads_count(reaches) > kFewContenders) return false;
    ForOctets(first, end, [&](int32_t id, int32_t octet) {
      Enter(first, end, id, Summaries::Reaching(octet, floor_));
    });
    __syncthreads();
    return __syncthreads_and(Shared().contest.contenders <= kFewContenders) != 0;
  }

  __device__ __forceinline__ void Sift(int32_t first, int32_t end, float needed) const {
    ForOctets(first, end, [&](int32_t id, int32_t index) {
      const Chunk octet = Summaries::Octet(index);
      const float highest = Bf16::HighestOrNan(octet);
      if (!(highest >= floor_)) return;
      const auto boost_at = [&](int32_t token) {
        return LeastOf(first, token >> rules::kGroupBits).Boost();
      };
      const float boost = boost_at(id << Format::kChunkBits);
      // Where the row has a head, the last chunk may reach into the next group.
      const float last_boost = fmaxf(boost, boost_at(FirstToken<Format>(row_, id + kPerOctet) - 1));
      const auto contends = [&](float summary, float boost) {
        return summary >= floor_ && estimator_.Bound(summary) + boost >= needed;
      };
      if (!contends(highest, last_boost)) return;
      float summaries[kPerOctet];
      Unpack<Bf16>(octet, summaries);
      Enter(first, end, id, Choose(0, summaries, [&](int32_t j, float summary) {
              return contends(summary, j == kPerOctet - 1 ? last_boost : boost);
            }));
    });
  }

  template <typename Visit>
  __device__ __forceinline__ void Evaluate(int32_t first, bool is_rolled, Visit visit) const {
    ForThreads(Shared().contest.contenders << Format::kChunkBits, [&](int32_t i) {
      const int32_t id = first - 1 + Shared().contenders[i >> Format::kChunkBits];
      const int32_t token = FirstToken<Format>(row_, id) + (i & (Format::kPerChunk - 1));
      if (token < 0 || token >= row_.length) return;
      const Entry entry{token, UneditedScore<Format>(row_, token)};
      const Least least =
          is_rolled ? LeastOf(first, token >> rules::kGroupBits) : LeastAround(Noise(), token);
      const float gumbel = least.Gumbel(Noise(), token);
      visit(entry.score >= floor_ ? estimator_.Of(entry) + gumbel : -rules::kInfinity, entry);
    });
  }

  const Row& row_;
  Summaries summaries_;
  float floor_;
  Estimator estimator_;
  rules::Purpose purpose_;
  int32_t draw_;
};

}  // namespace logitd::cuda
