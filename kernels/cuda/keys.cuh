// Estimates of a token's key z + g, in f32 and in bits, not nats.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/jobs.h"
#include "kernels/rules/noise.h"
#include "kernels/rules/number.h"

namespace logitd::cuda {

// A token whose estimate is below this cannot beat one whose estimate is `key`. Estimates are
// within 4e-5 of the exact key, plus two roundings at their own magnitude; this is more than twice
// that.
__device__ __forceinline__ float KeyToRival(float key) {
  return key - fmaf(fabsf(key), 0x1p-21F, 0x1p-13F);
}

// 1 / (T ln 2), or NaN where f32 is too narrow for it: NaN makes an estimate decide nothing.
__device__ __forceinline__ float RoughRate(float temperature) {
  const bool is_ordinary = temperature >= 0x1p-60F && temperature <= 0x1p60F;
  return is_ordinary ? __fdividef(static_cast<float>(1 / rules::kLn2), temperature) : NAN;
}

// How far below its z the key of the highest score is in all but one draw in 80,000. A search may
// ignore lower keys, as long as it then finds one that is not.
inline constexpr float kLikelyShortfall = 3.5;

// rules::Exponential, within a relative 1e-5.
__device__ __forceinline__ float RoughExponential(uint64_t bits) {
  // A float holds the nearer of u and 1 - u the more precisely.
  const bool is_high = static_cast<int64_t>(bits) < 0;
  const uint64_t folded = is_high ? ~bits : bits;
  const float nearer = fmaf(static_cast<float>(static_cast<uint32_t>(folded >> 32)), 0x1p-32F,
                            static_cast<float>(static_cast<uint32_t>(folded) >> 11 | 1) * 0x1p-53F);
  const float series = nearer * fmaf(nearer, fmaf(nearer, fmaf(nearer, 0.25F, 1.0F / 3), 0.5F), 1);
  const float logarithm = RoughLog2(is_high ? nearer : 1 - nearer);
  return bits >> 59 == 0 ? series : -static_cast<float>(rules::kLn2) * logarithm;
}

// The least E of a noise group, and whose it is.
struct alignas(8) Least {
  float exponential;
  int32_t position;

  static __device__ Least Of(uint64_t group_bits) {
    return {RoughExponential(group_bits) * (1.0F / rules::kGroupSize),
            rules::LeastPosition(group_bits)};
  }

  // No token of the group has a higher g.
  __device__ float Boost() const { return -RoughLog2(exponential); }

  __device__ float Gumbel(const rules::Noise& noise, int32_t token) const {
    const float own = RoughExponential(noise.TokenBits(token));
    return -RoughLog2(exponential + ((token & (rules::kGroupSize - 1)) == position ? 0 : own));
  }
};

__device__ __forceinline__ Least LeastAround(const rules::Noise& noise, int32_t token) {
  return Least::Of(noise.GroupBits(token >> rules::kGroupBits));
}

// Leaders with order keys, which a warp reduces in one instruction.
struct OrderedLeaders {
  Entry first;
  uint32_t best;
  uint32_t second;

  __device__ OrderedLeaders OfWarp() const {
    const uint32_t highest = WarpReduce<Highest>(best);
    const int lane = BitWidth(__ballot_sync(kAllLanes, best == highest)) - 1;
    return {{__shfl_sync(kAllLanes, first.token, lane), __shfl_sync(kAllLanes, first.score, lane)},
            highest,
            WarpReduce<Highest>(LaneId() == lane ? second : max(best, second))};
  }
};

// The two highest estimates among some entries, and the entry that has the first.
struct Leaders {
  Entry first{-1, 0};
  float best = -rules::kInfinity;
  float second = -rules::kInfinity;  // +inf if the estimates are not to be trusted.

  __device__ void Enter(float key, Entry entry) {
    if (key > best) first = entry;
    second = fmaxf(second, fminf(key, best));
    best = fmaxf(best, key);
  }

  // For a search that left out the tokens which cannot rival a key. NaN and +inf settle nothing.
  __device__ void AllowFor(float reached) {
    second = fmaxf(second, reached < rules::kInfinity ? KeyToRival(reached) : rules::kInfinity);
  }

  __device__ void DropBelow(float cut) {
    if (first.score < cut) best = -rules::kInfinity;
  }

  __device__ Leaders OfWarp() const { return From(Ordered().OfWarp()); }

  __device__ __forceinline__ Leaders OfCrew(Crew crew) const {
    return From(Exchange(crew, Ordered().OfWarp(), [](const Posts<OrderedLeaders>& posts) {
      return posts.OwnOr({}).OfWarp();
    }));
  }

  __device__ OrderedLeaders Ordered() const {
    return {first, rules::OrderKey(best), rules::OrderKey(second)};
  }
  static __device__ Leaders From(const OrderedLeaders& ordered) {
    return {ordered.first, rules::FromOrderKey(ordered.best), rules::FromOrderKey(ordered.second)};
  }

  __device__ bool IsSettled() const {
    return second <= KeyToRival(best) && best > -rules::kInfinity;
  }

  // Token -1 if that is too close to call.
  __device__ Entry Winner() const { return {IsSettled() ? first.token : -1, first.score}; }
};

}  // namespace logitd::cuda
