// Logprobs, entropy and Verify's decisions, from a row's total weight.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/rules/noise.h"
#include "kernels/rules/number.h"
#include "kernels/rules/parameters.h"
#include "kernels/rules/weight.h"

namespace logitd::rules {

LOGITD_RULE float LogprobTemperature(const Filters& filters, int64_t mode) {
  return mode == LOGITD_LOGPROBS_RAW || filters.IsGreedy() ? 1.0F : filters.temperature;
}

// Logprobs are over the tokens at or above this score; the others are at -inf and never listed.
LOGITD_RULE float LogprobFloor(const Filters& filters, int64_t mode, float cut) {
  return mode == LOGITD_LOGPROBS_PROCESSED && !filters.IsGreedy() ? cut : kLowest;
}

LOGITD_RULE double LogTotal(uint64_t total_weight) {
  return Log(static_cast<double>(total_weight) / static_cast<double>(kTopWeight));
}

// For a score at or above the floor.
LOGITD_RULE float Logprob(const Scale& scale, float score, double log_total) {
  if (score < scale.highest() && scale.highest() == kInfinity) return -kInfinity;
  return static_cast<float>(Max(scale.LogWeight(score) - log_total, static_cast<double>(kLowest)));
}

LOGITD_RULE float Entropy(uint64_t total_weight, uint64_t total_surprise) {
  const double mean = static_cast<double>(total_surprise) / static_cast<double>(total_weight);
  return static_cast<float>(LogTotal(total_weight) + kLn2 * mean);
}

// Verify with draft probabilities. A greedy position ignores them: it emits its greedy token, and
// accepts the draft if that is it. Elsewhere the draft's own q must be valid, and after a
// rejection every q of the vocabulary.
LOGITD_RULE bool IsDraftProbability(float q) { return q >= 0 && q <= FLT_MAX; }

// The processed probability of a kept token.
LOGITD_RULE double Probability(const Scale& scale, float score, uint64_t kept_weight) {
  return static_cast<double>(scale.Weight(score)) / static_cast<double>(kept_weight);
}

// `p` is 0 for a draft that is not kept.
LOGITD_RULE bool AcceptsDraft(const Noise& noise, double p, float q) {
  return Uniform(noise.For(Purpose::kAccept).TokenBits(0)) * q < p;
}

// Takes the place of z in the draw after a rejection, under Purpose::kResidual. Tokens at -inf do
// not contend; if none is left, the draw is from p, with the same noise.
LOGITD_RULE double LogResidual(double p, float q) {
  return p > q ? Log(p - q) : static_cast<double>(-kInfinity);
}

}  // namespace logitd::rules
