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

inline int32_t Gather(const Scores& row, float floor, int32_t enough, Tokens out) {
  constexpr int kFew = 3;  // Copying this many one by one, needed or not, beats compressing.
  const Tag<float> d;
  const float above_floor = rules::NextAbove(floor);
  int32_t size = 0;
  ForEachGroup(row, floor, [&](int32_t group, const float* scores) HWY_ATTR {
    uint64_t bits = BitsAtLeast(scores, floor);
    if (const int count = std::popcount(bits); count <= kFew) {
      for (int i = 0; i < kFew; ++i, bits &= bits - 1) {
        const int at = std::countr_zero(bits) % kGroupSize;
        out.scores[size + i] = scores[at];
        out.ids[size + i] = group * kGroupSize + at;
      }
      size += count;
    } else {
      for (int i = 0; i < kGroupSize; i += FloatLanes()) {
        const Floats score = hn::LoadU(d, scores + i);
        size = Append(score, hn::Ge(score, hn::Set(d, floor)), group * kGroupSize + i, out, size);
      }
    }
    if (HWY_UNLIKELY(size >= enough)) floor = above_floor;
  });
  return size;
}

// -inf, which weighs nothing, in place of NaN and of what is below the floor.
HWY_INLINE float Admit(float score, float floor) {
  return score >= floor ? score : -rules::kInfinity;
}

// Adds up by position within the group, so that no group ends in a sum across lanes.
template <typename T, typename Sum = T>
struct PositionSums {
  HWY_ALIGN T at[kGroupSize] = {};

  [[nodiscard]] HWY_INLINE Sum Total() const {
    Sum total = 0;
    for (const T sum : at) total += sum;
    return total;
  }
};

inline uint64_t Weigh(const Scores& row, const rules::Scale& shared_scale, float floor) {
  const rules::Scale scale = shared_scale;
  PositionSums<uint64_t> weights;
  ForEachGroup(row, floor, [&](int32_t /*group*/, const float* scores) HWY_ATTR {
    for (int i = 0; i < kGroupSize; ++i) weights.at[i] += scale.Weight(Admit(scores[i], floor));
  });
  return weights.Total();
}

// Takes 2^x as linear between whole numbers, which is what the bits of a float do.
inline RoughWeights WeighRoughly(const Scores& row, const rules::Scale& shared_scale, float floor,
                                 float group_floor, float score) {
  constexpr float kLeastExponent = -60;
  const rules::Scale scale = shared_scale;
  const Tag<float> d;
  PositionSums<float, double> above;
  PositionSums<float, double> rest;
  ForEachGroup(row, group_floor, [&](int32_t /*group*/, const float* scores) HWY_ATTR {
    HWY_ALIGN float exponents[kGroupSize];
    for (int i = 0; i < kGroupSize; ++i) exponents[i] = scale.RoughLog2Weight(scores[i]);
    for (int i = 0; i < kGroupSize; i += FloatLanes()) {
      const Floats exponent = hn::Max(hn::Load(d, exponents + i), hn::Set(d, kLeastExponent));
      const Floats bits = hn::MulAdd(exponent, hn::Set(d, 0x1p23F), hn::Set(d, 127 * 0x1p23F));
      const Floats weight = hn::BitCast(d, hn::ConvertTo(Tag<int32_t>(), bits));
      const Floats own = hn::LoadU(d, scores + i);
      const Floats admitted = hn::IfThenElseZero(hn::Ge(own, hn::Set(d, floor)), weight);
      const Floats higher = hn::IfThenElseZero(hn::Gt(own, hn::Set(d, score)), admitted);
      hn::Store(hn::Add(hn::Load(d, above.at + i), higher), d, above.at + i);
      hn::Store(hn::Add(hn::Load(d, rest.at + i), hn::Xor(admitted, higher)), d, rest.at + i);
    }
  });
  return {above.Total(), rest.Total()};
}

inline WeightSums WeighSurprise(const Scores& row, const rules::Scale& shared_scale, float floor) {
  const rules::Scale scale = shared_scale;
  PositionSums<uint64_t> weights;
  PositionSums<uint64_t> surprises;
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
