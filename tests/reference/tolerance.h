#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <vector>

#include "tests/reference/distribution.h"

namespace logitd::reference {

using cases::kInf;

inline constexpr double kLogprobTolerance = 1e-5;

// Whether an f32 result lies, within the tolerance, between two f64 bounds.
inline bool Near(float found, double low, double high) {
  if (high == -kInf) return found == -kInf;
  if (high < -FLT_MAX) return found <= -FLT_MAX;
  const auto slack = [](double x) { return kLogprobTolerance * std::max(1.0, std::fabs(x)); };
  return found <= high + slack(high) && (low < -FLT_MAX || found >= low - slack(low));
}

// Bounds on the logprobs of a distribution whose cut is known only to lie in a range.
class LogprobBounds {
 public:
  LogprobBounds(const std::vector<float>& scores, double temperature, float strict, float loose)
      : strict_cut_(strict),
        strict_(scores, temperature, strict),
        loose_(strict == loose ? strict_ : Softmax(scores, temperature, loose)) {}

  [[nodiscard]] double Low(float score) const {
    return score >= strict_cut_ ? loose_.Logprob(score) : -kInf;
  }
  [[nodiscard]] double High(float score) const {
    return loose_.LogWeight(score) - strict_.log_total();
  }
  [[nodiscard]] bool Admits(float logprob, float score) const {
    return logprob == -kInf ? Low(score) < -FLT_MAX
                            : Near(logprob, loose_.Logprob(score), High(score));
  }
  [[nodiscard]] bool AdmitsEntropy(float entropy) const {
    return Near(entropy, strict_.entropy(), loose_.entropy());
  }

 private:
  float strict_cut_;
  Softmax strict_;
  Softmax loose_;
};

}  // namespace logitd::reference
