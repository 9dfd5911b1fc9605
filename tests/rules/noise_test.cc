#include "kernels/rules/noise.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <vector>

#include "tests/cases/g_test.h"

namespace logitd::rules {
namespace {

using Quad = std::array<uint32_t, 4>;

Quad PhiloxOf(Words counter, uint32_t key_low, uint32_t key_high) {
  return BitCast<Quad>(Philox(counter, key_low, key_high));
}

// The known answers published with Random123.
TEST(Noise, PhiloxGivesItsKnownAnswers) {
  EXPECT_EQ(PhiloxOf({0, 0, 0, 0}, 0, 0), (Quad{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(PhiloxOf({~0U, ~0U, ~0U, ~0U}, ~0U, ~0U),
            (Quad{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(PhiloxOf({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0xa4093822, 0x299f31d0),
            (Quad{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

struct Golden {
  Coordinates at;
  uint32_t purpose;
  int32_t draw;
  int32_t token;
  uint64_t group_bits;
  uint64_t token_bits;
  double gumbel;
};

constexpr Golden kGolden[] = {
#include "golden_noise.inc"
};

TEST(Noise, MatchesTheGoldenVectors) {
  for (const Golden& golden : kGolden) {
    SCOPED_TRACE(&golden - kGolden);
    const Noise noise = Noise(golden.at).For(static_cast<Purpose>(golden.purpose), golden.draw);
    EXPECT_EQ(noise.GroupBits(golden.token / kGroupSize), golden.group_bits);
    EXPECT_EQ(noise.TokenBits(golden.token), golden.token_bits);
    EXPECT_NEAR(noise.Gumbel(golden.token), golden.gumbel, 4e-15);
  }
  EXPECT_EQ(Noise(kGolden[0].at).TokenBits(kGolden[0].token), kGolden[0].token_bits);
}

TEST(Noise, IsFiniteAtTheExtremesOfItsBits) {
  for (const uint64_t group_bits : {uint64_t{0}, ~uint64_t{0}}) {
    EXPECT_GT(Uniform(group_bits), 0);
    EXPECT_LT(Uniform(group_bits), 1);
    for (const uint64_t token_bits : {uint64_t{0}, ~uint64_t{0}}) {
      for (const int32_t token : {0, 1, 63}) {
        EXPECT_TRUE(std::isfinite(GumbelFromBits(group_bits, token_bits, token)));
      }
    }
  }
}

// Far too rare to sample, so this counts the bit patterns that give such noise. The token has its
// group's least E once in 64 times; otherwise two small numbers must meet, which is rarer still.
TEST(Noise, ReachesItsFarTailAtTheRightRate) {
  for (const double rate : {1e-9, 1e-12}) {
    uint64_t last = 0;
    for (int bit = 63; bit >= 12; --bit) {
      const uint64_t candidate = last | (uint64_t{1} << bit);
      if (GumbelFromBits(candidate, 0, 0) > -std::log(rate)) last = candidate;
    }
    EXPECT_NEAR(static_cast<double>(last) * 0x1p-64 / kGroupSize / rate, 1, 1e-5);
  }
}

// Uniform on (0, 1) if the noise is standard Gumbel.
double Quantile(const Noise& noise, int32_t token) {
  return std::exp(-std::exp(-noise.Gumbel(token)));
}

// Whether two values of a row's noise are uniform and independent. The bins are finer near 1,
// where draws are won and where a group's tokens have their least E in common.
double JointGTest(const std::function<std::array<double, 2>(Coordinates)>& pair) {
  constexpr std::array kEdges = {0.0, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.96, 0.985, 1.0};
  constexpr size_t kBins = kEdges.size() - 1;
  std::vector<int64_t> counts(kBins * kBins);
  for (uint64_t stream = 0; stream < 200'000; ++stream) {
    size_t cell = 0;
    for (const double value : pair({.seed = 9, .offset = 4, .stream = stream})) {
      cell = cell * kBins + (std::ranges::lower_bound(kEdges, value) - kEdges.begin() - 1);
    }
    ++counts.at(cell);
  }
  std::vector<double> weights(counts.size());
  for (size_t i = 0; i < kBins * kBins; ++i) {
    weights[i] =
        (kEdges[i / kBins + 1] - kEdges[i / kBins]) * (kEdges[i % kBins + 1] - kEdges[i % kBins]);
  }
  return cases::GTest(counts, weights);
}

TEST(Noise, IsIndependentBetweenTokens) {
  const auto against_token_0 = [](int32_t other) {
    return JointGTest([&](Coordinates at) {
      return std::array{Quantile(Noise(at), 0), Quantile(Noise(at), other)};
    });
  };
  for (const int32_t other : {1, 2, 63, 64, 128, 1 << 21}) {
    EXPECT_LT(against_token_0(other), cases::kGTestLimit) << other;
  }
  EXPECT_GT(against_token_0(0), cases::kGTestLimit);
}

TEST(Noise, IsIndependentBetweenCoordinates) {
  const std::function<Noise(Coordinates)> neighbours[] = {
      [](Coordinates at) {
        return Noise({at.seed + 1, at.offset, at.stream});
      },
      [](Coordinates at) {
        return Noise({at.seed, at.offset + 1, at.stream});
      },
      [](Coordinates at) {
        return Noise({at.seed, at.offset, at.stream + (uint64_t{1} << 32)});
      },
      [](Coordinates at) {
        return Noise({at.seed, at.stream, at.offset});
      },
      [](Coordinates at) { return Noise(at).For(Purpose::kSample, 1); },
      [](Coordinates at) { return Noise(at).For(Purpose::kAccept); },
      [](Coordinates at) { return Noise(at).For(Purpose::kResidual); }};
  for (const auto& neighbour : neighbours) {
    EXPECT_LT(JointGTest([&](Coordinates at) {
                return std::array{Quantile(Noise(at), 7), Quantile(neighbour(at), 7)};
              }),
              cases::kGTestLimit)
        << &neighbour - neighbours;
  }
}

}  // namespace
}  // namespace logitd::rules
