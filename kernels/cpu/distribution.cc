#include "kernels/cpu/distribution.h"

#include "kernels/rules/cuts.h"
#include "kernels/rules/probability.h"

namespace logitd::cpu {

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
std::optional<int32_t> Distribution::DrawBeforeTopP(const rules::Noise& noise) {
  constexpr int kAttempts = 4;
  const Loops& loops = row_.loops();
  const rules::Scale scale(row_.highest(), rules::FilterTemperature(filters_));
  float cut = rules::MinPCut(filters_, row_.highest());
  const float floor = rules::TopPFloor(filters_, rules::kLowest, cut);
  // Until the row is weighed, the group maxima bound its total from below.
  uint64_t total = loops.weigh_array(row_.maxima(), scale, floor);
  bool is_exact = false;

  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const int32_t token = drawer_.Draw(row_, {scale_, cut, noise});
    if (token < 0) return token;
    const float score = row_.Score(token);
    if (score >= row_.highest()) return token;
    cut = rules::NextAbove(score);
    const auto is_kept = [&](uint64_t above) {
      return above < rules::TopPTarget(filters_.top_p, total);
    };
    if (is_exact || is_kept(loops.weigh_array(row_.maxima(), scale, cut))) {
      if (is_kept(loops.weigh(row_.scores(), scale, cut))) return token;
    }
    if (!is_exact) {
      const WeightSums sums = loops.weigh_around(row_.scores(), scale, floor, score);
      total = sums.total;
      is_exact = true;
      if (is_kept(sums.second)) return token;
    }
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
