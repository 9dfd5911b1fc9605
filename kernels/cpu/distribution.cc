#include "kernels/cpu/distribution.h"

#include "kernels/rules/cuts.h"
#include "kernels/rules/probability.h"

namespace logitd::cpu {
namespace {

// Top-p keeps a token if above < p * (above + rest). Beside the rough weights' own error, this
// allows for sums of 2^16 floats and for the rounding of every exact weight to an integer.
bool IsSurelyLess(double left, double right) { return left * kRoughError * 1.01 + 2e-6 < right; }

bool IsSurelyKept(const RoughWeights& weights, double top_p) {
  return IsSurelyLess((1 - top_p) * weights.above, top_p * weights.rest);
}

bool IsSurelyDropped(const RoughWeights& weights, double top_p) {
  return IsSurelyLess(top_p * weights.rest, (1 - top_p) * weights.above);
}

}  // namespace

LogitdRowStatus Distribution::Load(const Position& at) {
  filters_ = rules::FiltersFor(at.shaping, at.row);
  if (filters_.Fault() != nullptr) return LOGITD_ROW_INVALID;
  const LogitdRowStatus status = editor_.Load(at, row_);
  scale_ = rules::Scale(row_.highest(), filters_.IsGreedy() ? 1 : filters_.temperature);
  cut_.reset();
  kept_weight_.reset();
  return status;
}

float Distribution::Cut() {
  if (!cut_) cut_ = selector_.Cut(row_, filters_);
  return *cut_;
}

uint64_t Distribution::KeptWeight() {
  if (!kept_weight_) kept_weight_ = row_.loops().weigh(row_.scores(), scale_, Cut());
  return *kept_weight_;
}

double Distribution::Probability(int32_t token) {
  const float score = row_.Score(token);
  return score >= Cut() ? rules::Probability(scale_, score, KeptWeight()) : 0;
}

int32_t Distribution::Draw(const rules::Noise& noise) {
  if (filters_.IsGreedy()) return row_.Best();
  if (!cut_ && filters_.HasTopP() && !filters_.HasTopK(row_.scores().length)) {
    if (const std::optional<int32_t> token = DrawBeforeTopP(noise)) return *token;
  }
  return drawer_.Draw(row_, {scale_, Cut(), noise});
}

// The winner of a larger set also wins the kept set if it is in it, and testing one token is much
// cheaper than finding the top-p cut. A winner that is dropped takes all lower scores with it.
// Returns nothing in the rare case that only the exact cut can tell.
std::optional<int32_t> Distribution::DrawBeforeTopP(const rules::Noise& noise) {
  constexpr int kAttempts = 8;
  constexpr float kNearby = 2;  // In nats below the winner.
  const float temperature = rules::FilterTemperature(filters_);
  const rules::Scale scale(row_.highest(), temperature);
  float cut = rules::MinPCut(filters_, row_.highest());
  float floor = rules::TopPFloor(filters_, rules::kLowest, cut);
  double dropped = 0;  // The weight of the scores below the floor that count toward the total.

  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const int32_t token = drawer_.Draw(row_, {scale_, cut, noise});
    if (token < 0) return token;
    const float score = row_.Score(token);
    if (score >= row_.highest()) return token;

    const auto weigh = [&](float group_floor) {
      RoughWeights weights =
          row_.loops().weigh_roughly(row_.scores(), scale, floor, group_floor, score);
      weights.rest += dropped;
      return weights;
    };
    // Weight that is left out below the winner could only help it.
    const float nearby = rules::Max(score - kNearby * temperature, floor);
    RoughWeights weights = weigh(nearby);
    if (nearby > floor && !IsSurelyKept(weights, filters_.top_p)) weights = weigh(floor);
    if (IsSurelyKept(weights, filters_.top_p)) return token;
    if (!IsSurelyDropped(weights, filters_.top_p)) break;
    cut = floor = rules::NextAbove(score);
    dropped = weights.rest;
  }
  return std::nullopt;
}

std::optional<int32_t> Distribution::DrawResidual(const rules::Noise& noise, const Row::Source& q) {
  other_row_.Open(q);
  float* bounds = residuals_.Reserve(q.length);
  if (!row_.loops().bound_residuals(row_.scores(), scale_, Cut(), KeptWeight(), other_row_.scores(),
                                    bounds)) {
    return std::nullopt;
  }
  other_row_.Open({.data = bounds, .dtype = LOGITD_F32, .length = q.length});
  other_row_.Summarize();
  const int32_t token = drawer_.Draw(
      other_row_, {rules::Scale(0, 1), rules::kLowest, noise}, [&](int32_t id, float /*bound*/) {
        return rules::LogResidual(Probability(id), rules::ElementAt(q.data, q.dtype, id));
      });
  return token >= 0 ? token : Draw(noise);
}

}  // namespace logitd::cpu
