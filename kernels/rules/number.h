// Floating-point basics that give the same bits on the host and on the device.
//
// Everything in rules/ relies on IEEE arithmetic as written: no contraction of a * b + c, no
// fast-math, no flushing of subnormals. The logitd_rules target carries those compiler flags.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define LOGITD_RULE __host__ __device__ __forceinline__
#else
#define LOGITD_RULE __attribute__((always_inline)) inline
#endif

namespace logitd::rules {

inline constexpr float kInfinity = INFINITY;
// The lowest score that an allowed token can have, so `score >= kLowest` means "allowed".
inline constexpr float kLowest = -FLT_MAX;
inline constexpr double kLn2 = 0x1.62e42fefa39efp-1;

template <typename To, typename From>
LOGITD_RULE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

template <typename T>
LOGITD_RULE T Min(T a, T b) {
  return a < b ? a : b;
}

template <typename T>
LOGITD_RULE T Max(T a, T b) {
  return a > b ? a : b;
}

#ifdef __CUDA_ARCH__
// One instruction each. They differ from the above only in a zero's sign, or if `b` is NaN.
LOGITD_RULE float Min(float a, float b) { return fminf(a, b); }
LOGITD_RULE float Max(float a, float b) { return fmaxf(a, b); }
#endif

LOGITD_RULE bool IsFinite(float x) { return x >= -FLT_MAX && x <= FLT_MAX; }

LOGITD_RULE float Saturate(float x) { return Min(Max(x, -FLT_MAX), FLT_MAX); }

// Unsigned keys compare as their scores do, with one key for both zeros.
LOGITD_RULE uint32_t OrderKey(float score) {
  const auto bits = BitCast<uint32_t>(score + 0.0F);
  return bits ^ (static_cast<uint32_t>(static_cast<int32_t>(bits) >> 31) | 0x80000000U);
}

LOGITD_RULE float FromOrderKey(uint32_t key) {
  return BitCast<float>(key ^
                        (static_cast<uint32_t>(static_cast<int32_t>(~key) >> 31) | 0x80000000U));
}

// The next float up from a score below +inf.
LOGITD_RULE float NextAbove(float score) { return FromOrderKey(OrderKey(score) + 1); }

// Higher for a higher score, and for the lower token among equal scores.
LOGITD_RULE uint64_t RankKey(float score, int32_t token) {
  return (uint64_t{OrderKey(score)} << 32) | ~static_cast<uint32_t>(token);
}

LOGITD_RULE int32_t TokenOfRankKey(uint64_t key) { return static_cast<int32_t>(~key); }

LOGITD_RULE float ScoreOfRankKey(uint64_t key) {
  return FromOrderKey(static_cast<uint32_t>(key >> 32));
}

// The natural logarithm of a positive normal number, within a relative 1e-15.
LOGITD_RULE double Log(double x) {
  // x = 2^exponent * m with m in [sqrt(1/2), sqrt(2)), and ln m = 2 atanh((m - 1) / (m + 1)).
  const auto bits = BitCast<int64_t>(x);
  const int64_t exponent = (bits - 0x3FE6A09E667F3BCD) >> 52;
  const auto m = BitCast<double>(bits - exponent * (int64_t{1} << 52));
  const double s = (m - 1.0) / (m + 1.0);
  const double square = s * s;
  double series = 1.0 / 19;
  series = series * square + 1.0 / 17;
  series = series * square + 1.0 / 15;
  series = series * square + 1.0 / 13;
  series = series * square + 1.0 / 11;
  series = series * square + 1.0 / 9;
  series = series * square + 1.0 / 7;
  series = series * square + 1.0 / 5;
  series = series * square + 1.0 / 3;
  series = series * square + 1.0;
  return static_cast<double>(exponent) * kLn2 + 2.0 * s * series;
}

}  // namespace logitd::rules
