// Seeded random numbers that are quick, and the same with every standard library.
#pragma once

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <numbers>

namespace logitd::cases {

// SplitMix64.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) { state_ = Bits(); }

  uint64_t Bits() {
    uint64_t x = state_ += 0x9E3779B97F4A7C15;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
  }

  int64_t Below(int64_t limit) { return static_cast<int64_t>((Bits() >> 1) % limit); }
  int64_t Between(int64_t low, int64_t high) { return low + Below(high - low + 1); }

  // From 1 to `high`, with every order of magnitude as likely as the others.
  int64_t AnySize(int64_t high) {
    return static_cast<int64_t>(std::pow(static_cast<double>(high) + 1, Unit()));
  }

  // In [0, 1).
  float Unit() { return static_cast<float>(static_cast<int32_t>(Bits() >> 40)) * 0x1p-24F; }
  float Uniform(float low, float high) { return low + (high - low) * Unit(); }
  bool Chance(float probability) { return Unit() < probability; }

  float Normal() {
    const float radius = std::sqrt(-2 * std::log(1 - Unit()));
    return radius * std::cos(2 * std::numbers::pi_v<float> * Unit());
  }

  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Below(static_cast<int64_t>(choices.size()))];
  }

 private:
  uint64_t state_;
};

}  // namespace logitd::cases
