#include "tests/reference/distribution.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <functional>
#include <map>
#include <set>

namespace logitd::reference {
namespace {

using cases::Batch;
using cases::Ids;
using cases::kInf;
using cases::Parameters;

constexpr double kTopPTolerance = 5e-7;
constexpr double kMinPTolerance = 1e-5;

float Saturated(float value) { return std::clamp(value, -FLT_MAX, FLT_MAX); }

int64_t MaskIndex(const Batch& batch, int64_t row) {
  if (!batch.mask_index.empty()) return batch.mask_index[row];
  return batch.masks.size() > 1 ? row : std::ssize(batch.masks) - 1;
}

// Step 1, but for logits of -inf.
std::vector<bool> Permitted(const Batch& batch, int64_t mask, const Parameters& parameters) {
  const int64_t vocabulary = batch.Vocabulary();
  std::vector<bool> permitted(vocabulary, true);
  for (int64_t id = 0; mask >= 0 && id < vocabulary; ++id) {
    const std::vector<int32_t>& words = batch.masks[mask];
    permitted[id] = id / 32 < std::ssize(words) && ((words[id / 32] >> (id % 32)) & 1) != 0;
  }
  for (const auto* allowed : {&batch.allowed, &parameters.allowed}) {
    if (!*allowed) continue;
    std::vector<bool> both(vocabulary);
    for (const int64_t id : **allowed) both[id] = permitted[id];
    permitted = both;
  }
  for (const Ids* banned : {&batch.banned, &parameters.banned}) {
    for (const int64_t id : *banned) permitted[id] = false;
  }
  for (const auto* biases : {&batch.bias, &parameters.bias}) {
    for (const auto& [id, bias] : *biases) {
      if (bias == -kInf) permitted[id] = false;
    }
  }
  return permitted;
}

// Steps 2 and 3.
void Edit(const Batch& batch, const Parameters& parameters, std::vector<float>& scores) {
  std::map<int64_t, float> biases(batch.bias.begin(), batch.bias.end());
  for (const auto& [id, bias] : parameters.bias) biases[id] = Saturated(biases[id] + bias);
  for (const auto& [id, bias] : biases) {
    if (std::isfinite(scores[id])) scores[id] = Saturated(scores[id] + bias);
  }
  std::map<int64_t, int64_t> counts;
  for (const int64_t id : parameters.prompt) counts[id] = 0;
  for (const int64_t id : parameters.output) ++counts[id];
  const float r = parameters.repetition_penalty;
  for (const auto& [id, count] : counts) {
    float& score = scores[id];
    if (!std::isfinite(score)) continue;
    score = Saturated(score > 0 ? score / r : score * r);
    if (count == 0) continue;
    score = Saturated(score - Saturated(parameters.frequency_penalty * static_cast<float>(count)));
    score = Saturated(score - parameters.presence_penalty);
  }
}

// Step 5 on the allowed scores, highest first. Each filter keeps a prefix, and returns its length.
// `leaning` moves every threshold by its whole tolerance: +1 to keep more, -1 to keep fewer.
class Truncation {
 public:
  Truncation(const std::vector<float>& sorted, const Parameters& parameters)
      : sorted_(sorted), parameters_(parameters), mass_above_{0} {
    const bool last = parameters.order == LOGITD_ORDER_TEMPERATURE_LAST;
    for (const float score : sorted) {
      weights_.push_back(std::exp(LogWeight(score, sorted[0], last ? 1 : parameters.temperature)));
      mass_above_.push_back(mass_above_.back() + weights_.back());
    }
  }

  [[nodiscard]] float Cut(double leaning) const {
    const size_t by_k = TopK();
    const size_t by_min_p = MinP(leaning);
    size_t top_p_sees = by_k;
    if (parameters_.order == LOGITD_ORDER_MIN_P_FIRST) top_p_sees = std::min(by_k, by_min_p);
    if (parameters_.order == LOGITD_ORDER_JOINT) top_p_sees = sorted_.size();
    return sorted_[std::min({by_k, by_min_p, TopP(top_p_sees, leaning)}) - 1];
  }

 private:
  // `keeps` sees the first of each run of equal scores, whose index counts the higher ones.
  template <typename Keeps>
  [[nodiscard]] size_t Prefix(Keeps keeps) const {
    size_t i = 1;
    while (i < sorted_.size() && (sorted_[i] == sorted_[i - 1] || keeps(i))) ++i;
    return i;
  }

  [[nodiscard]] size_t TopK() const {
    const int64_t k = parameters_.top_k;
    return Prefix([&](size_t i) { return k <= 0 || static_cast<int64_t>(i) < k; });
  }

  [[nodiscard]] size_t TopP(size_t among, double leaning) const {
    const double p = parameters_.top_p;
    return Prefix([&](size_t i) {
      return p == 1 || mass_above_[i] / mass_above_[among] < p + leaning * kTopPTolerance;
    });
  }

  [[nodiscard]] size_t MinP(double leaning) const {
    const double least = parameters_.min_p * (1 - leaning * kMinPTolerance);
    return Prefix([&](size_t i) { return weights_[i] >= least; });
  }

  const std::vector<float>& sorted_;
  const Parameters& parameters_;
  std::vector<double> weights_;
  std::vector<double> mass_above_;
};

}  // namespace

double LogWeight(float score, float highest, double temperature) {
  return score == highest ? 0 : (static_cast<double>(score) - highest) / temperature;
}

Softmax::Softmax(const std::vector<float>& scores, double temperature, float cut)
    : temperature_(temperature), cut_(cut), highest_(std::ranges::max(scores)) {
  double total = 0;
  double weighted = 0;
  for (const float score : scores) {
    const double z = LogWeight(score);
    if (z < -700) continue;
    const double weight = std::exp(z);
    total += weight;
    weighted += weight * z;
  }
  log_total_ = std::log(total);
  entropy_ = log_total_ - weighted / total;
}

double Softmax::LogWeight(float score) const {
  return score >= cut_ ? reference::LogWeight(score, highest_, temperature_) : -kInf;
}

double Softmax::Logprob(float score) const { return LogWeight(score) - log_total_; }

bool HasValidValues(const Batch& batch, const Parameters& p) {
  const auto within = [](auto value, double low, double high) {
    return static_cast<double>(value) >= low && static_cast<double>(value) <= high;
  };
  const auto in_vocabulary = [&](int64_t id) { return id >= 0 && id < batch.Vocabulary(); };
  const Ids allowed = p.allowed.value_or(Ids{});
  for (const Ids* ids : {&allowed, &p.banned, &p.prompt, &p.output, &p.named, &p.drafts}) {
    if (!std::ranges::all_of(*ids, in_vocabulary)) return false;
  }
  std::set<int64_t> biased;
  for (const auto& [id, bias] : p.bias) {
    if (!in_vocabulary(id) || !(bias < kInf) || !biased.insert(id).second) return false;
  }
  return within(p.temperature, 0, FLT_MAX) && p.top_k >= -1 && within(p.top_p, 0, 1) &&
         within(p.min_p, 0, 1) && within(p.order, 0, LOGITD_ORDER_TEMPERATURE_LAST) &&
         within(p.repetition_penalty, FLT_TRUE_MIN, FLT_MAX) &&
         std::isfinite(p.frequency_penalty) && std::isfinite(p.presence_penalty) &&
         within(p.n, 1, LOGITD_MAX_DRAWS) && within(p.logprobs, -1, LOGITD_MAX_TOP_LOGPROBS) &&
         within(p.logprob_mode, 0, LOGITD_LOGPROBS_PROCESSED) && p.kept_cap >= -1;
}

Distribution Distribute(const Batch& batch, int64_t logits_row, const Parameters& parameters) {
  const int64_t mask = MaskIndex(batch, logits_row);
  if (!HasValidValues(batch, parameters) || mask < -1 || mask >= std::ssize(batch.masks)) {
    return {.status = LOGITD_ROW_INVALID};
  }
  Distribution result{.scores = batch.logits.Row(logits_row)};
  std::vector<float>& scores = result.scores;
  scores.resize(batch.Vocabulary());
  const std::vector<bool> permitted = Permitted(batch, mask, parameters);
  for (size_t id = 0; id < scores.size(); ++id) {
    if (!permitted[id]) scores[id] = -kInf;
    if (std::isnan(scores[id])) return {.status = LOGITD_ROW_NAN};
  }
  Edit(batch, parameters, scores);

  std::vector<float> sorted = scores;
  std::erase(sorted, -kInf);
  if (sorted.empty()) return {.status = LOGITD_ROW_EMPTY};
  result.greedy = parameters.temperature == 0 || parameters.top_k == 1;
  if (result.greedy) {
    result.strict_cut = result.loose_cut = std::ranges::max(sorted);
    return result;
  }
  std::ranges::sort(sorted, std::greater());
  const Truncation truncation(sorted, parameters);
  result.temperature = parameters.temperature;
  result.strict_cut = truncation.Cut(-1);
  result.loose_cut = truncation.Cut(+1);
  return result;
}

}  // namespace logitd::reference
