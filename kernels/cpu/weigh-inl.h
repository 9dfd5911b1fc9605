// Adds up weights. Plain loops over rules are left to the vectoriser.
//
// Highway includes this once for each target.
#if defined(LOGITD_KERNELS_CPU_WEIGH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITD_KERNELS_CPU_WEIGH_INL_H_
#undef LOGITD_KERNELS_CPU_WEIGH_INL_H_
#else
#define LOGITD_KERNELS_CPU_WEIGH_INL_H_
#endif

#include "hwy/highway.h"
#include "kernels/cpu/groups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitd::cpu::HWY_NAMESPACE {

// -inf, which weighs nothing, in place of NaN and of what is below the floor.
HWY_INLINE float Admit(float score, float floor) {
  return score >= floor ? score : -rules::kInfinity;
}

// Adds up by position within the group, so that no group ends in a sum across lanes.
template <typename T>
struct PositionSums {
  HWY_ALIGN T at[kGroupSize] = {};

  [[nodiscard]] HWY_INLINE T Total() const {
    T total = 0;
    for (const T sum : at) total += sum;
    return total;
  }
};

// A weight is a long chain of dependent steps. A processor overlaps more chains if admitting,
// weighing and adding up are loops of their own, over this many scores.
inline constexpr int32_t kBatch = 16 * kGroupSize;

// The sum of rules::RoundToInteger over a batch, without widening each weight to 64
// bits: it splits exactly into an even part and a rest, so rounding the rest rounds the whole.
HWY_INLINE uint64_t AddUp(const float* weights, int32_t size) {
  // Adding a rounder leaves a whole number of its units in the low bits.
  constexpr int kLowBits = rules::kWeightBits / 2;
  constexpr float kHighRounder = 0x1p23F * (1 << kLowBits);
  constexpr float kLowRounder = 0x1.8p23F;
  static_assert(kBatch <= 1 << (31 - kLowBits));
  size = Padded(size);
  uint32_t high = -size * rules::BitCast<uint32_t>(kHighRounder);
  uint32_t low = -size * rules::BitCast<uint32_t>(kLowRounder);
  for (int32_t i = 0; i < size; ++i) {
    const float weight = weights[i];
    const float rounded = weight + kHighRounder;
    high += rules::BitCast<uint32_t>(rounded);
    low += rules::BitCast<uint32_t>(weight - (rounded - kHighRounder) + kLowRounder);
  }
  return (uint64_t{high} << kLowBits) + static_cast<int32_t>(low);
}

// Leaves the unrounded weights, and returns the sum of the rounded ones.
HWY_INLINE uint64_t WeighBatch(const float* scores, int32_t size, const rules::Scale scale,
                               float* HWY_RESTRICT weights) {
  for (int32_t i = 0; i < Padded(size); ++i) weights[i] = scale.UnroundedWeight(scores[i]);
  return AddUp(weights, size);
}

// Calls visit(scores, size) with the scores that reach the floor, and some -inf.
template <typename Visitor>
HWY_INLINE void ForEachBatch(const Scores& row, const float floor, Visitor visit) {
  const Tag<float> d;
  const bool is_sparse = row.mask != nullptr || floor > rules::kLowest;
  HWY_ALIGN float batch[kBatch + kSlack];
  int32_t size = 0;
  const auto flush = [&]() HWY_ATTR {
    for (int i = 0; i < Padded(1); i += FloatLanes()) {
      hn::StoreU(hn::Set(d, -rules::kInfinity), d, batch + size + i);
    }
    visit(batch, Padded(std::exchange(size, 0)));
  };
  ForEachGroup(row, floor, [&](int32_t /*group*/, const float* HWY_RESTRICT scores) HWY_ATTR {
    if (is_sparse) {
      for (int i = 0; i < kGroupSize; i += FloatLanes()) {
        const Floats score = hn::LoadU(d, scores + i);
        size += Append(score, hn::Ge(score, hn::Set(d, floor)), batch + size);
      }
    } else {
      for (int i = 0; i < kGroupSize; ++i) batch[size + i] = Admit(scores[i], floor);
      size += kGroupSize;
    }
    if (size > kBatch - kGroupSize) flush();
  });
  flush();
}

inline uint64_t Weigh(const Scores& row, const rules::Scale& scale, float floor) {
  HWY_ALIGN float weights[kBatch];
  uint64_t total = 0;
  ForEachBatch(row, floor, [&](const float* scores, int32_t size) HWY_ATTR {
    total += WeighBatch(scores, size, scale, weights);
  });
  return total;
}

inline uint64_t WeighArray(std::span<const float> scores, const rules::Scale& scale, float floor) {
  HWY_ALIGN float batch[kBatch];
  HWY_ALIGN float weights[kBatch];
  uint64_t total = 0;
  for (size_t first = 0; first < scores.size(); first += kBatch) {
    const float* padded = scores.data() + first;
    const auto size = static_cast<int32_t>(rules::Min<size_t>(scores.size() - first, kBatch));
    for (int32_t i = 0; i < Padded(size); ++i) {
      const float score = Admit(padded[i], floor);
      batch[i] = i < size ? score : -rules::kInfinity;
    }
    total += WeighBatch(batch, size, scale, weights);
  }
  return total;
}

inline BandWeights WeighAround(const Scores& row, const rules::Scale& scale, float floor, float low,
                               float high, float* band) {
  const Tag<float> d;
  HWY_ALIGN float weights[kBatch];
  BandWeights sums = {0, 0, 0};
  ForEachBatch(row, floor, [&](const float* scores, int32_t size) HWY_ATTR {
    sums.total += WeighBatch(scores, size, scale, weights);
    for (int32_t i = 0; i < size; i += FloatLanes()) {
      const Floats score = hn::Load(d, scores + i);
      const FloatMask above = hn::Gt(score, hn::Set(d, high));
      hn::Store(hn::IfThenElseZero(above, hn::Load(d, weights + i)), d, weights + i);
      sums.size +=
          Append(score, hn::AndNot(above, hn::Ge(score, hn::Set(d, low))), band + sums.size);
    }
    sums.above += AddUp(weights, size);
  });
  return sums;
}

inline WeightSums WeighSurprise(const Scores& row, const rules::Scale& shared_scale, float floor) {
  const rules::Scale scale = shared_scale;
  HWY_ALIGN float weights[kBatch];
  WeightSums sums = {0, 0};
  ForEachBatch(row, floor, [&](const float* scores, int32_t size) HWY_ATTR {
    sums.weight += WeighBatch(scores, size, scale, weights);
    for (int32_t i = 0; i < Padded(size); ++i) weights[i] = scale.UnroundedSurprise(scores[i]);
    sums.surprise += AddUp(weights, size);
  });
  return sums;
}

// 2^(distance * rate / 2^15), down to 2^-100. The bits of a float take it as linear between whole
// exponents, which is up to 6.15% too high. A cubic in the mantissa brings that within 0.07%.
template <bool kFine>
HWY_INLINE Floats RoughExp2(Floats distance, Floats rate) {
  const Tag<float> d;
  // Rounding leaves the exponent and 15 bits of the fraction in the low bits.
  const Floats rounded = hn::MulAdd(distance, rate, hn::Set(d, 0x1p23F + 127 * 0x1p15F));
  const Floats linear = hn::BitCast(d, hn::ShiftLeft<8>(hn::BitCast(Tag<uint32_t>(), rounded)));
  if (!kFine) return linear;
  const Floats mantissa = Mantissa(linear);
  Floats ratio = hn::MulAdd(hn::Set(d, -0.106446F), mantissa, hn::Set(d, 0.707474F));
  ratio = hn::MulAdd(ratio, mantissa, hn::Set(d, -1.377301F));
  return hn::Mul(linear, hn::MulAdd(ratio, mantissa, hn::Set(d, 1.77561F)));
}

template <bool kFine>
RoughWeights WeighRoughlyAs(const Scores& row, const RoughSetting& setting, float low, float high) {
  constexpr double kReach = -60;  // In nats. Further down, the bits would leave a float's range.
  const Tag<float> d;
  const Floats highest = hn::Set(d, setting.highest);
  const Floats rate = hn::Set(d, static_cast<float>(0x1p15 / rules::kLn2) / setting.temperature);
  const float least =
      rules::Max(setting.floor, rules::MinPCut(kReach * setting.temperature, setting.highest));
  const Floats floor = hn::Set(d, least);
  const Floats higher = hn::Set(d, rules::Max(rules::NextAbove(setting.score), least));
  PositionSums<float> above;
  PositionSums<float> rest;
  const auto add = [&](FloatMask chosen, Floats weight, float* sums) HWY_ATTR {
    const Floats sum = hn::Load(d, sums);
    hn::Store(hn::IfThenElse(chosen, hn::Add(sum, weight), sum), d, sums);
  };
  ForEachChosenGroup(
      row,
      [&](const float* maxima)
          HWY_ATTR { return BitsAtLeast(maxima, low) & ~BitsAtLeast(maxima, high); },
      [&](int32_t /*group*/, const float* scores) HWY_ATTR {
        for (int i = 0; i < kGroupSize; i += FloatLanes()) {
          const Floats score = hn::LoadU(d, scores + i);
          const Floats weight = RoughExp2<kFine>(hn::Sub(score, highest), rate);
          add(hn::Ge(score, higher), weight, above.at + i);
          add(hn::And(hn::Ge(score, floor), hn::Lt(score, higher)), weight, rest.at + i);
        }
      });
  const auto total = [&](const float* sums) HWY_ATTR {
    Floats sum = hn::Zero(d);
    for (int i = 0; i < kGroupSize; i += FloatLanes()) sum = hn::Add(sum, hn::Load(d, sums + i));
    return hn::GetLane(hn::SumOfLanes(d, sum));
  };
  // Each addition may round. The constant covers the other roundings, and those of exact weights.
  const double rounding = 1 + 0x1.1p-24 * (row.groups + 2 * kGroupSize) + 1e-4;
  const double under = rounding * (kFine ? 1.0007 : 1);
  const double over = rounding * (kFine ? 1.0007 : 1.0615);
  return {total(above.at) * under, total(rest.at) * under, under * over};
}

inline RoughWeights WeighRoughly(const Scores& row, const RoughSetting& setting, float low,
                                 float high) {
  return (setting.fine ? WeighRoughlyAs<true> : WeighRoughlyAs<false>)(row, setting, low, high);
}

}  // namespace logitd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
