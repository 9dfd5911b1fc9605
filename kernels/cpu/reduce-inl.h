// Counts, gathers, weighs and splits scores. Plain loops over rules are left to the vectoriser.
//
// Highway includes this once for each target.
#if defined(LOGITD_KERNELS_CPU_REDUCE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITD_KERNELS_CPU_REDUCE_INL_H_
#undef LOGITD_KERNELS_CPU_REDUCE_INL_H_
#else
#define LOGITD_KERNELS_CPU_REDUCE_INL_H_
#endif

#include "hwy/highway.h"
#include "kernels/cpu/groups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitd::cpu::HWY_NAMESPACE {

inline int32_t Count(const Scores& row, float floor) {
  int32_t count = 0;
  ForEachGroup(row, floor, [&](int32_t /*group*/, const float* scores) HWY_ATTR {
    count += std::popcount(BitsAtLeast(scores, floor));
  });
  return count;
}

inline int32_t Gather(const Scores& row, float floor, Tokens out) {
  const Tag<float> d;
  int32_t size = 0;
  ForEachGroup(row, floor, [&](int32_t group, const float* scores) HWY_ATTR {
    for (int i = 0; i < kGroupSize; i += FloatLanes()) {
      const Floats score = hn::LoadU(d, scores + i);
      size = Append(score, hn::Ge(score, hn::Set(d, floor)), group * kGroupSize + i, out, size);
    }
  });
  return size;
}

// -inf, which weighs nothing, in place of NaN and of what is below the floor.
HWY_INLINE float Admit(float score, float floor) {
  return score >= floor ? score : -rules::kInfinity;
}

// Adds up by position within the group, so that no group ends in a sum across lanes.
struct PositionSums {
  HWY_ALIGN uint64_t at[kGroupSize] = {};

  [[nodiscard]] HWY_INLINE uint64_t Total() const {
    uint64_t total = 0;
    for (const uint64_t sum : at) total += sum;
    return total;
  }
};

inline uint64_t Weigh(const Scores& row, const rules::Scale& shared_scale, float floor) {
  const rules::Scale scale = shared_scale;
  PositionSums weights;
  ForEachGroup(row, floor, [&](int32_t /*group*/, const float* scores) HWY_ATTR {
    for (int i = 0; i < kGroupSize; ++i) weights.at[i] += scale.Weight(Admit(scores[i], floor));
  });
  return weights.Total();
}

inline WeightSums WeighAround(const Scores& row, const rules::Scale& shared_scale, float floor,
                              float score) {
  const rules::Scale scale = shared_scale;
  PositionSums weights;
  PositionSums above;
  ForEachGroup(row, floor, [&](int32_t /*group*/, const float* scores) HWY_ATTR {
    for (int i = 0; i < kGroupSize; ++i) {
      const uint64_t weight = scale.Weight(Admit(scores[i], floor));
      weights.at[i] += weight;
      above.at[i] += scores[i] > score ? weight : 0;
    }
  });
  return {weights.Total(), above.Total()};
}

inline WeightSums WeighSurprise(const Scores& row, const rules::Scale& shared_scale, float floor) {
  const rules::Scale scale = shared_scale;
  PositionSums weights;
  PositionSums surprises;
  ForEachGroup(row, floor, [&](int32_t /*group*/, const float* scores) HWY_ATTR {
    for (int i = 0; i < kGroupSize; ++i) {
      const float score = Admit(scores[i], floor);
      weights.at[i] += scale.Weight(score);
      surprises.at[i] += scale.Surprise(score);
    }
  });
  return {weights.Total(), surprises.Total()};
}

// A length for plain loops over scratch arrays that spares them a scalar tail.
HWY_INLINE int32_t Padded(size_t size) { return static_cast<int32_t>((size + 15) & ~size_t{15}); }

inline uint64_t WeighArray(std::span<const float> scores, const rules::Scale& shared_scale,
                           float floor) {
  const rules::Scale scale = shared_scale;
  const float* padded = scores.data();
  const auto size = static_cast<int32_t>(scores.size());
  uint64_t total = 0;
  for (int32_t i = 0; i < Padded(size); ++i) {
    const float score = Admit(padded[i], floor);
    total += scale.Weight(i < size ? score : -rules::kInfinity);
  }
  return total;
}

inline float Highest(std::span<const float> scores) {
  const Tag<float> d;
  const Floats none = hn::Set(d, -rules::kInfinity);
  Floats highest = none;
  for (size_t i = 0; i < scores.size(); i += hn::Lanes(d)) {
    const Floats score = hn::LoadU(d, scores.data() + i);
    const FloatMask counts =
        hn::And(hn::FirstN(d, rules::Min(scores.size() - i, hn::Lanes(d))), hn::Gt(score, none));
    highest = hn::Max(highest, hn::IfThenElse(counts, score, none));
  }
  return hn::GetLane(hn::MaxOfLanes(d, highest));
}

inline SplitSizes Split(std::span<const float> scores, float pivot, float* higher, float* lower) {
  const Tag<float> d;
  const Floats pivots = hn::Set(d, pivot);
  SplitSizes sizes = {0, 0};
  const auto split = [&](Floats score) HWY_ATTR {
    sizes.higher += Append(score, hn::Gt(score, pivots), higher + sizes.higher);
    sizes.lower += Append(score, hn::Lt(score, pivots), lower + sizes.lower);
  };
  size_t i = 0;
  for (; i + hn::Lanes(d) <= scores.size(); i += hn::Lanes(d)) {
    split(hn::LoadU(d, scores.data() + i));
  }
  split(hn::IfThenElse(hn::FirstN(d, scores.size() - i), hn::LoadU(d, scores.data() + i), pivots));
  return sizes;
}

}  // namespace logitd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
