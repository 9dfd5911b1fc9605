#include "kernels/cpu/distribution.h"

#include <algorithm>

#include "kernels/rules/cuts.h"
#include "kernels/rules/probability.h"

namespace logitd::cpu {
namespace {

// Rounding every exact weight to an integer moves a sum by less than this much of the top weight.
constexpr float kWeightRounding = 2e-6F;

// Top-p keeps a token if above < p * (above + rest).
bool IsSurelyLess(double left, double right, double error) {
  return left * error + kWeightRounding < right;
}

bool IsSurelyKept(const RoughWeights& weights, double top_p) {
  return IsSurelyLess((1 - top_p) * weights.above, top_p * weights.rest, weights.error);
}

bool IsSurelyDropped(const RoughWeights& weights, double top_p) {
  return IsSurelyLess(top_p * weights.rest, (1 - top_p) * weights.above, weights.error);
}

// Adds to `weights` until the token is sure to be kept, or the row is weighed. Weight that is left
// out below the token could only help it, so the nearest groups go first.
RoughWeights WeighUntilKept(const Row& row, const RoughSetting& setting, double top_p,
                            RoughWeights weights) {
  float high = rules::kInfinity;
  for (const float nats : {1.0F, 3.0F, 6.0F, rules::kInfinity}) {
    const float near = row.IsList() ? setting.floor : setting.score - nats * setting.temperature;
    const float low = std::max(near, setting.floor);
    if (low >= high) continue;
    weights = weights.Plus(row.loops().weigh_roughly(row.scores(), setting, low, high));
    if (IsSurelyKept(weights, top_p)) break;
    high = low;
  }
  return weights;
}

// Top-p drops every score below this, since a whole row of them would weigh less than it drops.
float TopPBound(const Row& row, float temperature, float top_p) {
  const float share =
      (0.99F * (1 - top_p) - kWeightRounding) / static_cast<float>(row.scores().length);
  if (share <= 0) return rules::kLowest;
  const double log2_from_below = rules::BitCast<int32_t>(share) * 0x1p-23 - 127;
  return rules::MinPCut(rules::kLn2 * temperature * log2_from_below, row.highest());
}

// After this many dropped winners, a draw finds the exact cut.
constexpr int kAttempts = 8;

}  // namespace

bool Distribution::Open(const Position& at) {
  const rules::Filters filters = rules::FiltersFor(at.shaping, at.row);
  if (filters.Fault() != nullptr) return false;
  // Before the row is read, so that their long latencies pass meanwhile.
  if (filters.min_p != filters_.min_p ||
      rules::FilterTemperature(filters) != rules::FilterTemperature(filters_)) {
    min_p_reach_ = rules::MinPReach(filters);
  }
  scale_ = rules::Scale(filters.IsGreedy() ? 1 : filters.temperature);
  filters_ = filters;
  cut_.reset();
  kept_weight_.reset();
  return editor_.Open(at, row_);
}

LogitdRowStatus Distribution::Read() {
  if (!row_.Summarize()) return LOGITD_ROW_NAN;
  scale_ = scale_.At(row_.highest());
  return row_.highest() >= rules::kLowest ? LOGITD_ROW_OK : LOGITD_ROW_EMPTY;
}

float Distribution::MinPCut() const { return rules::MinPCut(min_p_reach_, row_.highest()); }

float Distribution::Cut() {
  if (!cut_) cut_ = selector_.Cut(row_, filters_, MinPCut());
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

// The winner of a larger set also wins the kept set if it is in it, and testing one token is much
// cheaper than finding a cut. A winner that is dropped takes all lower scores with it.
int32_t Distribution::Draw(const rules::Noise& noise) {
  if (filters_.IsGreedy()) return row_.loops().find(row_.scores(), row_.highest());
  if (!cut_ && filters_.HasTopP()) return DrawBeforeTopP(noise);
  if (!cut_ && filters_.HasTopK(row_.scores().length)) return DrawBeforeTopK(noise);
  return DrawAfterCut(noise);
}

int32_t Distribution::DrawAfterCut(const rules::Noise& noise) {
  return drawer_.Draw(row_, {scale_, Cut(), noise}).token;
}

int32_t Distribution::DrawBeforeTopK(const rules::Noise& noise) {
  const auto k = static_cast<int32_t>(filters_.top_k);
  float cut = std::max(MinPCut(), selector_.TopKBound(row_, k));
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const Winner winner = drawer_.Draw(row_, {scale_, cut, noise});
    if (winner.token < 0 || winner.score >= row_.highest()) return winner.token;
    cut = rules::NextAbove(winner.score);
    if (row_.loops().count(row_.scores(), cut, k) < k) return winner.token;
  }
  return DrawAfterCut(noise);
}

int32_t Distribution::DrawBeforeTopP(const rules::Noise& noise) {
  const float temperature = rules::FilterTemperature(filters_);
  const Selector::TopKResult top_k = selector_.TopKCut(row_, filters_);
  const float min_p_cut = MinPCut();
  float floor = rules::TopPFloor(filters_, top_k.cut, min_p_cut);
  const Row& row = floor >= top_k.cut ? top_k.row : row_;
  float cut = std::max({top_k.cut, min_p_cut, TopPBound(row, temperature, filters_.top_p)});
  const double top_p = filters_.top_p;
  RoughWeights dropped;  // Of the scores below the floor that count toward the total.

  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const Winner winner = drawer_.Draw(row, {scale_, cut, noise});
    if (winner.token < 0 || winner.score >= row_.highest()) return winner.token;
    RoughSetting setting = {row_.highest(), temperature, floor, winner.score, /*fine=*/false};
    if (!setting.IsInRange()) break;
    RoughWeights weights = WeighUntilKept(row, setting, top_p, dropped);
    if (!IsSurelyKept(weights, top_p) && !IsSurelyDropped(weights, top_p)) {
      setting.fine = true;
      weights = WeighUntilKept(row, setting, top_p, dropped);
    }
    if (IsSurelyKept(weights, top_p)) return winner.token;
    if (!IsSurelyDropped(weights, top_p)) break;
    cut = floor = rules::NextAbove(winner.score);
    dropped = {.rest = weights.rest, .error = weights.error};
  }
  return DrawAfterCut(noise);
}

std::optional<int32_t> Distribution::DrawResidual(const rules::Noise& noise, const Row::Source& q) {
  const Loops& loops = row_.loops();
  other_row_.Open(q);
  if (!loops.are_probabilities(other_row_.scores())) return std::nullopt;
  other_row_.OpenLike(row_, q);
  float* bounds = residuals_.Reserve(row_.scores().length);
  loops.bound_residuals(row_.scores(), scale_, Cut(), KeptWeight(), other_row_.scores(), bounds);
  other_row_.OpenSlots(row_, bounds);
  other_row_.Summarize();
  const Winner winner = drawer_.Draw(
      other_row_, {rules::Scale(0, 1), rules::kLowest, noise, kResidualSlack},
      [&](int32_t id, float /*bound*/) {
        return rules::LogResidual(Probability(id), rules::ElementAt(q.data, q.dtype, id));
      });
  return winner.token >= 0 ? winner.token : Draw(noise);
}

}  // namespace logitd::cpu
