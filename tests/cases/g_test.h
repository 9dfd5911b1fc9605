#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <vector>

namespace logitd::cases {

// A right sampler passes this many standard deviations about once in 300,000 seeds.
inline constexpr double kGTestLimit = 4.5;

// How far counts are from being in proportion to `weights`: the G statistic, turned into standard
// deviations of a normal by Wilson and Hilferty's formula. Neighbouring bins are merged until each
// expects 20. A count where the weight is 0 gives infinity.
inline double GTest(const std::vector<int64_t>& counts, const std::vector<double>& weights) {
  const double scale = std::accumulate(counts.begin(), counts.end(), 0.0) /
                       std::accumulate(weights.begin(), weights.end(), 0.0);
  double g = 0;
  double degrees = -1;
  double observed = 0;
  double expected = 0;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (weights[i] == 0 && counts[i] > 0) return std::numeric_limits<double>::infinity();
    observed += static_cast<double>(counts[i]);
    expected += weights[i] * scale;
    if (expected < 20 && (i + 1 < counts.size() || expected == 0)) continue;
    if (observed > 0) g += 2 * observed * std::log(observed / expected);
    degrees += 1;
    observed = expected = 0;
  }
  const double variance = 2 / (9 * degrees);
  return (std::cbrt(g / degrees) - 1 + variance) / std::sqrt(variance);
}

}  // namespace logitd::cases
