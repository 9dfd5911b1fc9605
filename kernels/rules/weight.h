// A token's weight exp((score - highest) / T), as an integer.
//
// Integers add up to the same sum in any order, so a back end may split, skip and reorder a row as
// it likes. Seeded tokens depend on every bit computed here.
#pragma once

#include <cstdint>

#include "kernels/rules/number.h"

namespace logitd::rules {

// The highest score weighs just under 2^42, so that 2^22 of them still fit 64 bits. Rounding the
// smallest weights then moves a cumulative probability by at most 2^-21.
inline constexpr int kWeightBits = 42;
inline constexpr uint64_t kTopWeight = (uint64_t{1} << kWeightBits) - (uint64_t{1} << 18);

// Rounds a number in [0, 2^52) to the nearest integer, ties to even.
LOGITD_RULE uint64_t RoundToInteger(float x) {
#ifdef __CUDA_ARCH__
  return __float2ull_rn(x);
#else
  return BitCast<uint64_t>(static_cast<double>(x) + 0x1p52) - BitCast<uint64_t>(0x1p52);
#endif
}

// (1 - 2^-24) * 2^f for |f| <= 1/2: a minimax fit, within a relative 1e-7 after rounding.
LOGITD_RULE float Exp2Fraction(float f) {
  float sum = 0x1.41fb9ep-13F;
  sum = fmaf(sum, f, 0x1.5f3e7ep-10F);
  sum = fmaf(sum, f, 0x1.3b2d4cp-7F);
  sum = fmaf(sum, f, 0x1.c6aee6p-5F);
  sum = fmaf(sum, f, 0x1.ebfbdap-3F);
  sum = fmaf(sum, f, 0x1.62e43p-1F);
  return fmaf(sum, f, 0x1.fffffep-1F);
}

// The map from scores to weights for one row at one positive temperature.
class Scale {
 public:
  Scale() = default;

  // For a highest score of 0.
  LOGITD_RULE explicit Scale(float temperature)
      : highest_(0), temperature_(temperature), prescale_(Prescale(temperature)), shift_(0) {
    const double rate = 1.0 / (kLn2 * temperature * prescale_);
    rate_ = static_cast<float>(rate);
    rate_rest_ = static_cast<float>(rate - rate_);
    farthest_ = -64.0F / rate_;
  }

  LOGITD_RULE Scale(float highest, float temperature) : Scale(Scale(temperature).At(highest)) {}

  // The cheap half of construction, for a scale prepared before its row was read.
  [[nodiscard]] LOGITD_RULE Scale At(float highest) const {
    Scale scale = *this;
    // Where the prescale would overflow the highest score, every lower score weighs 0 without it.
    if (fabsf(highest) >= 0x1p60F) scale.prescale_ = Min(prescale_, 1.0F);
    scale.highest_ = highest;
    scale.shift_ = -highest * scale.prescale_;
    return scale;
  }

  [[nodiscard]] LOGITD_RULE float highest() const { return highest_; }

  // z, the natural logarithm of the weight, in f64.
  [[nodiscard]] LOGITD_RULE double LogWeight(float score) const {
    return score >= highest_ ? 0.0 : (static_cast<double>(score) - highest_) / temperature_;
  }

  // z / ln 2 within a relative 2e-7 wherever that is above -1000: for bounds, not for results.
  [[nodiscard]] LOGITD_RULE float RoughLog2Weight(float score) const {
    return Distance(score) * rate_;
  }

  // 0 for a score of -inf. The score must not be NaN.
  [[nodiscard]] LOGITD_RULE uint64_t Weight(float score) const {
    return RoundToInteger(UnroundedWeight(score));
  }

  [[nodiscard]] LOGITD_RULE float UnroundedWeight(float score) const {
    return RealWeight(Max(Distance(score), farthest_));
  }

  // weight * -log2(weight), in the units of Weight: a token's share of the entropy.
  [[nodiscard]] LOGITD_RULE uint64_t Surprise(float score) const {
    return RoundToInteger(UnroundedSurprise(score));
  }

  [[nodiscard]] LOGITD_RULE float UnroundedSurprise(float score) const {
    const float distance = Max(Distance(score), farthest_);
    return RealWeight(distance) * (0.0F - distance * rate_);
  }

 private:
  // A power of two that keeps both the distance and the rate in range at extreme temperatures.
  static LOGITD_RULE float Prescale(float temperature) {
    if (temperature > 0x1p60F) return 0x1p-64F;
    return temperature < 0x1p-60F ? 0x1p64F : 1.0F;
  }

  // Min turns the NaN of inf - inf into 0, so that tokens at +inf share the top weight.
  [[nodiscard]] LOGITD_RULE float Distance(float score) const {
    return Min(fmaf(score, prescale_, shift_), 0.0F);
  }

  [[nodiscard]] LOGITD_RULE float RealWeight(float distance) const {
    // Adding kRounder leaves the nearest whole exponent, plus kWeightBits, in the low bits.
    constexpr float kRounder = 0x1.8p23F + kWeightBits;
    const float rounded = fmaf(distance, rate_, kRounder);
    const float fraction = fmaf(distance, rate_rest_, fmaf(distance, rate_, kRounder - rounded));
    return BitCast<float>(BitCast<uint32_t>(Exp2Fraction(fraction)) +
                          (BitCast<uint32_t>(rounded) << 23));
  }

  float highest_;
  float temperature_;
  float prescale_;
  float shift_;
  float rate_;       // 1 / (T ln 2), over prescale_.
  float rate_rest_;  // What rounding took from rate_.
  float farthest_;
};

}  // namespace logitd::rules
