// The Gumbel noise g = -ln E of every token. Public behaviour: golden vectors pin all of it.
//
// Tokens come in groups of 64. The least E of a group is Exp(1) / 64 and sits at a uniform
// position; each other token's E is that least plus an Exp(1) of its own. This makes the E
// independent Exp(1), yet one random number bounds the noise of a whole group, so a draw can rule
// out nearly every group from its highest score alone.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/rules/arrays.h"
#include "kernels/rules/number.h"

namespace logitd::rules {

inline constexpr int kGroupBits = 6;
inline constexpr int kGroupSize = 1 << kGroupBits;

struct Words {
  uint32_t x, y, z, w;
};

LOGITD_RULE uint32_t HighProduct(uint32_t a, uint32_t b) {
#ifdef __CUDA_ARCH__
  return __umulhi(a, b);
#else
  return static_cast<uint32_t>((uint64_t{a} * b) >> 32);
#endif
}

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
inline constexpr int kPhiloxRounds = 10;
inline constexpr uint32_t kPhiloxFactorX = 0xD2511F53U;
inline constexpr uint32_t kPhiloxFactorZ = 0xCD9E8D57U;
inline constexpr uint32_t kPhiloxStepLow = 0x9E3779B9U;
inline constexpr uint32_t kPhiloxStepHigh = 0xBB67AE85U;

LOGITD_RULE Words Philox(Words counter, uint32_t key_low, uint32_t key_high) {
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
  for (int round = 0; round < kPhiloxRounds; ++round) {
    counter = {
        HighProduct(kPhiloxFactorZ, counter.z) ^ counter.y ^ key_low, kPhiloxFactorZ * counter.z,
        HighProduct(kPhiloxFactorX, counter.x) ^ counter.w ^ key_high, kPhiloxFactorX * counter.x};
    key_low += kPhiloxStepLow;
    key_high += kPhiloxStepHigh;
  }
  return counter;
}

// What replays a row on its own.
struct Coordinates {
  uint64_t seed;
  uint64_t offset;
  uint64_t stream;
};

// `given` is the row's own stream if it has one, else the request's.
LOGITD_RULE uint64_t StreamOf(int64_t row, int64_t given, bool has_own_stream, bool has_own_seed) {
  if (has_own_stream) return static_cast<uint64_t>(given);
  return has_own_seed ? 0 : static_cast<uint64_t>(given) + static_cast<uint64_t>(row);
}

LOGITD_RULE Coordinates CoordinatesFor(const LogitdSeeding& seeding, int64_t row) {
  return {.seed = static_cast<uint64_t>(ValueFor(seeding.seed, row)),
          .offset = static_cast<uint64_t>(ValueFor(seeding.offset, row)),
          .stream = StreamOf(row, ValueFor(seeding.stream, row), HasOwn(seeding.stream, row),
                             HasOwn(seeding.seed, row))};
}

enum class Purpose : uint32_t { kSample, kAccept, kResidual };

// The midpoint of one of 2^52 equal parts of (0, 1), chosen by the high bits.
LOGITD_RULE double Uniform(uint64_t bits) {
  return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52;
}

// Exp(1), growing with the bits.
LOGITD_RULE double Exponential(uint64_t bits) { return -Log(1.0 - Uniform(bits)); }

// Which token of a group has the least E.
LOGITD_RULE int32_t LeastPosition(uint64_t group_bits) {
  return static_cast<int32_t>(group_bits & (kGroupSize - 1));
}

LOGITD_RULE double GumbelFromBits(uint64_t group_bits, uint64_t token_bits, int32_t token) {
  const double least = Exponential(group_bits) / kGroupSize;
  const bool is_least = (token & (kGroupSize - 1)) == LeastPosition(group_bits);
  return -Log(is_least ? least : least + Exponential(token_bits));
}

// The random bits of one draw. A Philox call serves two neighbouring groups or tokens.
class Noise {
 public:
  struct Pair {
    uint64_t even, odd;
  };

  Noise() = default;

  // Draw 0 of Purpose::kSample.
  LOGITD_RULE explicit Noise(const Coordinates& at)
      : key_(Philox({Low(at.offset), High(at.offset), Low(at.stream), High(at.stream)},
                    Low(at.seed), High(at.seed))),
        tag_(0) {}

  [[nodiscard]] LOGITD_RULE Noise For(Purpose purpose, int32_t draw = 0) const {
    Noise noise = *this;
    noise.tag_ = (static_cast<uint32_t>(purpose) << 16) | static_cast<uint32_t>(draw);
    return noise;
  }

  // The bits of groups 2 * pair and 2 * pair + 1.
  [[nodiscard]] LOGITD_RULE Pair GroupPair(int32_t pair) const { return Generate(pair, tag_); }

  [[nodiscard]] LOGITD_RULE uint64_t GroupBits(int32_t group) const {
    return Pick(GroupPair(group >> 1), group);
  }

  [[nodiscard]] LOGITD_RULE uint64_t TokenBits(int32_t token) const {
    return Pick(Generate(token >> 1, token_tag()), token);
  }

  [[nodiscard]] LOGITD_RULE double Gumbel(int32_t token) const {
    return GumbelFromBits(GroupBits(token >> kGroupBits), TokenBits(token), token);
  }

  // For running Generate on many indices at once.
  [[nodiscard]] LOGITD_RULE Words key() const { return key_; }
  [[nodiscard]] LOGITD_RULE uint32_t group_tag() const { return tag_; }
  [[nodiscard]] LOGITD_RULE uint32_t token_tag() const { return tag_ | kTokenLevel; }

 private:
  static constexpr uint32_t kTokenLevel = 1U << 24;

  static LOGITD_RULE uint32_t Low(uint64_t x) { return static_cast<uint32_t>(x); }
  static LOGITD_RULE uint32_t High(uint64_t x) { return static_cast<uint32_t>(x >> 32); }
  static LOGITD_RULE uint64_t Pick(Pair pair, int32_t index) {
    return (index & 1) != 0 ? pair.odd : pair.even;
  }

  [[nodiscard]] LOGITD_RULE Pair Generate(int32_t index, uint32_t tag) const {
    const Words out = Philox({static_cast<uint32_t>(index), tag, key_.z, key_.w}, key_.x, key_.y);
    return {(uint64_t{out.y} << 32) | out.x, (uint64_t{out.w} << 32) | out.z};
  }

  Words key_;
  uint32_t tag_;
};

// A kept token with its z + g. The draw returns the one that beats all others.
struct Contender {
  double key;
  int32_t token;

  [[nodiscard]] LOGITD_RULE bool Beats(const Contender& other) const {
    return key > other.key || (key == other.key && token < other.token);
  }
};

}  // namespace logitd::rules
