// The arithmetic that both back ends share, against the standard library in long double.
#include "kernels/rules/number.h"

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/rules/weight.h"
#include "tests/cases/random.h"

namespace logitd::rules {
namespace {

using cases::Random;

TEST(Log, IsAccurateOverAllNormalNumbersAndNextToOne) {
  Random random(1);
  EXPECT_EQ(Log(1), 0);
  for (int i = 0; i < 200'000; ++i) {
    const double fraction = static_cast<double>(random.Bits()) * 0x1p-64;
    const double step = std::ldexp(fraction, static_cast<int>(-random.Between(1, 52)));
    const double anywhere = std::ldexp(1 + fraction, static_cast<int>(random.Between(-1022, 1022)));
    for (const double x : {anywhere, 1 + step, 1 - step}) {
      const long double expected = std::log(static_cast<long double>(x));
      ASSERT_LE(std::fabs(Log(x) - expected), 1e-15 * std::fabs(expected)) << std::hexfloat << x;
    }
  }
}

TEST(OrderKey, ComparesAsTheScoresDo) {
  const float rising[] = {-kInfinity,   -FLT_MAX, -1, -FLT_MIN, -FLT_TRUE_MIN, 0,
                          FLT_TRUE_MIN, FLT_MIN,  1,  FLT_MAX,  kInfinity};
  for (const float a : rising) {
    EXPECT_EQ(FromOrderKey(OrderKey(a)), a);
    if (a < kInfinity) {
      EXPECT_EQ(NextAbove(a), std::nextafter(a, kInfinity));
    }
    for (const float b : rising) EXPECT_EQ(OrderKey(a) < OrderKey(b), a < b);
  }
  EXPECT_EQ(OrderKey(-0.0F), OrderKey(0.0F));
}

float AnyPositive(Random& random) {
  return BitCast<float>(static_cast<uint32_t>(random.Between(1, BitCast<uint32_t>(FLT_MAX))));
}

TEST(Weight, IsAccurateAtEveryTemperatureAndMagnitude) {
  Random random(2);
  int telling = 0;
  for (int i = 0; i < 500'000; ++i) {
    const float temperature = random.Chance(0.3F) ? random.Uniform(0.1F, 2) : AnyPositive(random);
    const float highest = Saturate(random.OneOf(
        {0.0F, AnyPositive(random), -AnyPositive(random), temperature * random.Uniform(-99, 99)}));
    const auto below = static_cast<float>(highest - double{temperature} * random.Uniform(0, 32));
    const float score =
        Max(-FLT_MAX, random.OneOf({below, below, std::nextafter(highest, -kInfinity),
                                    Min(highest, -AnyPositive(random))}));
    const long double z = (static_cast<long double>(score) - highest) / temperature;
    const long double expected = std::exp(z) * kTopWeight;
    const auto weight = static_cast<long double>(Scale(highest, temperature).Weight(score));
    // The term in z is the rounding of score - highest to f32.
    ASSERT_LE(std::fabs(weight - expected), 0.5 + (2e-7 - 0x1p-24 * z) * expected)
        << std::hexfloat << "score " << score << ", highest " << highest << ", T " << temperature;
    telling += weight > 0 && weight < kTopWeight ? 1 : 0;
  }
  EXPECT_GT(telling, 100'000);
}

TEST(Weight, IsFullAtTheHighestScoreAndZeroAtNegativeInfinity) {
  for (const float temperature : {FLT_TRUE_MIN, 1e-20F, 1.0F, 1e20F, FLT_MAX}) {
    for (const float highest : {-FLT_MAX, -1.0F, 0.0F, FLT_TRUE_MIN, FLT_MAX, kInfinity}) {
      const Scale scale(highest, temperature);
      EXPECT_EQ(scale.Weight(highest), kTopWeight) << highest << " at T " << temperature;
      EXPECT_EQ(scale.Weight(-kInfinity), 0U) << highest << " at T " << temperature;
    }
    EXPECT_EQ(Scale(kInfinity, temperature).Weight(FLT_MAX), 0U);
  }
}

TEST(Weight, OfTheWidestRowFitsSixtyFourBits) { EXPECT_LE(kTopWeight, UINT64_MAX / 4'194'304); }

}  // namespace
}  // namespace logitd::rules
