#include "tests/reference/check.h"

#include <algorithm>
#include <cmath>

#include "kernels/rules/noise.h"
#include "tests/reference/details.h"
#include "tests/reference/tolerance.h"
#include "tests/reference/verdict.h"

namespace logitd::reference {
namespace {

using cases::Batch;
using cases::Ids;
using cases::Outputs;
using cases::Parameters;

// How far a probability in Verify may be off, on top of the tolerance of its logarithm.
constexpr double kProbabilityTolerance = 1e-12;

// Checks one row, or one chain.
class Checker {
 public:
  Checker(const Batch& batch, const Outputs& outputs, int64_t row, Verdict& verdict)
      : batch_(batch),
        out_(outputs),
        row_(row),
        own_(batch.rows[row]),
        verdict_(verdict),
        details_(batch, outputs, row, verdict) {}

  void Sample() {
    Distribution d = Distribute(batch_, row_, own_);
    if (!verdict_.Status(out_.statuses[row_], d.status)) return;
    Ids tokens = out_.tokens.Row(row_);
    if (d.status != LOGITD_ROW_OK) {
      verdict_.Equal("tokens", tokens, Ids(tokens.size(), batch_.failed_token));
      return details_.None(row_);
    }
    if (!Emitted(tokens, own_.n)) return;
    details_.KeptSet(row_, d, tokens[0]);
    for (int32_t draw = 0; draw < own_.n; ++draw) {
      Draw(d, NoiseAt(0).For(rules::Purpose::kSample, draw), tokens[draw]);
    }
    details_.Logprobs(row_, row_, d, tokens);
  }

  void Filter() {
    Distribution d = Distribute(batch_, row_, own_);
    if (!verdict_.Status(out_.statuses[row_], d.status)) return;
    const std::vector<float> found = out_.filtered.Row(row_);
    for (size_t id = d.scores.size(); id < found.size(); ++id) {
      verdict_.Require(found[id] == -kInf, "filtered[", id, "] is ", found[id], ", not -inf");
    }
    if (d.status != LOGITD_ROW_OK) return;
    float cut = d.strict_cut;
    for (size_t id = 0; id < d.scores.size(); ++id) {
      if (found[id] != -kInf && d.scores[id] >= d.loose_cut) cut = std::min(cut, d.scores[id]);
    }
    const bool processed = batch_.values == LOGITD_VALUES_PROCESSED;
    const Softmax softmax(processed ? d.scores : std::vector{0.0F}, d.temperature, cut);
    for (int64_t id = 0; id < std::ssize(d.scores); ++id) {
      const float score = d.scores[id];
      const double logprob = softmax.Logprob(score);
      bool right = found[id] == -kInf;
      if (score >= cut) {
        right = processed ? Near(found[id], logprob, logprob)
                          : out_.filtered.Bits(row_, id) == batch_.logits.Bits(row_, id);
      }
      verdict_.Require(right, "filtered[", id, "] is ", found[id], " for score ", score, ", cut ",
                       cut, " and logprob ", logprob);
    }
  }

  void Verify(int64_t first_row) {
    Ids tokens = out_.tokens.Row(row_);
    const int64_t positions = std::ssize(tokens);
    const int64_t drafts = std::ssize(own_.drafts);
    const int64_t accepted = out_.accepted[row_];
    if (out_.statuses[row_] != LOGITD_ROW_OK) {
      verdict_.Require(accepted == 0, "a failed chain accepted ", accepted);
      Emitted(tokens, 0);
      for (int64_t j = 0; j < positions; ++j) details_.None(row_ * positions + j);
      return FailedChain(first_row);
    }
    if (!verdict_.Require(accepted >= 0 && accepted <= drafts, "accepted is ", accepted) ||
        !Emitted(tokens, accepted + 1)) {
      return;
    }
    for (int64_t j = 0; j <= accepted; ++j) {
      Distribution d = AtPosition(first_row, j);
      if (!verdict_.Status(LOGITD_ROW_OK, d.status)) return;
      details_.KeptSet(row_ * positions + j, d, tokens[j]);
      if (j < drafts) {
        // With probabilities, rounding may leave only p to draw from, and so the draft itself.
        verdict_.Require((tokens[j] == own_.drafts[j]) == (j < accepted) ||
                             (batch_.draft_probs && j == accepted),
                         "position ", j, " emits ", tokens[j], " for the draft ", own_.drafts[j],
                         " with ", accepted, " accepted");
      }
      if (j == drafts || !batch_.draft_probs) {
        Draw(d, NoiseAt(j), tokens[j]);
      } else if (j < accepted) {
        verdict_.Require(MayAccept(d, first_row, j), "draft ", j, " is accepted");
      } else {
        Rejection(d, first_row, j, tokens[j]);
      }
      details_.Logprobs(row_ * positions + j, first_row + j, d, {tokens[j]});
    }
    for (int64_t j = accepted + 1; j < positions; ++j) details_.None(row_ * positions + j);
  }

 private:
  [[nodiscard]] rules::Noise NoiseAt(int64_t position) const {
    const uint64_t stream = own_.stream.value_or(own_.seed ? 0 : batch_.stream + row_);
    return rules::Noise({.seed = own_.seed.value_or(batch_.seed),
                         .offset = own_.offset.value_or(batch_.offset) + position,
                         .stream = stream});
  }

  // Requires `count` tokens of the vocabulary and then -1, and cuts that padding off.
  bool Emitted(Ids& tokens, int64_t count) {
    for (int64_t i = 0; i < std::ssize(tokens); ++i) {
      const int64_t id = tokens[i];
      verdict_.Require(i < count ? id >= 0 && id < batch_.Vocabulary() : id == -1, "tokens[", i,
                       "] is ", id, " with ", count, " to emit");
    }
    tokens.resize(count);
    return verdict_.text().empty();
  }

  static int64_t Greedy(const Distribution& d) {
    return std::ranges::max_element(d.scores) - d.scores.begin();
  }

  // A token that is kept for sure, or if `token` is, and beats it in the draw; -1 if none does.
  static int64_t Rival(const Distribution& d, const rules::Noise& noise, int64_t token) {
    if (d.greedy || d.scores[token] < d.loose_cut) return Greedy(d) == token ? -1 : Greedy(d);
    const float highest = std::ranges::max(d.scores);
    const auto key = [&](int64_t id) {
      return LogWeight(d.scores[id], highest, d.temperature) +
             noise.Gumbel(static_cast<int32_t>(id));
    };
    const float cut = std::min(d.strict_cut, d.scores[token]);
    std::pair best(key(token), -token);
    for (int64_t id = 0; id < std::ssize(d.scores); ++id) {
      if (d.scores[id] >= cut) best = std::max(best, std::pair(key(id), -id));
    }
    return -best.second == token ? -1 : -best.second;
  }

  void Draw(const Distribution& d, const rules::Noise& noise, int64_t token) {
    const int64_t rival = Rival(d, noise, token);
    if (rival < 0) return;
    verdict_.Require(false, "token ", token, " (score ", d.scores[token], ") should lose to ",
                     rival, " (score ", d.scores[rival], ") with the cut at ", d.strict_cut);
  }

  [[nodiscard]] Distribution AtPosition(int64_t first_row, int64_t position) const {
    Parameters parameters = own_;
    parameters.output.insert(parameters.output.end(), own_.drafts.begin(),
                             own_.drafts.begin() + position);
    return Distribute(batch_, first_row + position, parameters);
  }

  struct Range {
    double low, high;
  };

  // Every token's processed probability.
  static std::vector<Range> Probabilities(const Distribution& d) {
    std::vector<Range> p(d.scores.size());
    if (d.greedy) {
      p[Greedy(d)] = {1, 1};
      return p;
    }
    const LogprobBounds bounds(d.scores, d.temperature, d.strict_cut, d.loose_cut);
    for (size_t id = 0; id < p.size(); ++id) {
      const double low = bounds.Low(d.scores[id]);
      const double high = bounds.High(d.scores[id]);
      if (high == -kInf) continue;
      p[id] = {
          std::exp(low * (1 + kLogprobTolerance) - kLogprobTolerance) - kProbabilityTolerance,
          std::exp(high * (1 - kLogprobTolerance) + kLogprobTolerance) + kProbabilityTolerance};
    }
    return p;
  }

  [[nodiscard]] double DraftProbability(int64_t first_row, int64_t position, int64_t id) const {
    return batch_.draft_probs->At(first_row - row_ + position, id);
  }

  // u * q, which a draft's p must pass.
  [[nodiscard]] double Bar(int64_t first_row, int64_t j) const {
    const double u = rules::Uniform(NoiseAt(j).For(rules::Purpose::kAccept).TokenBits(0));
    return u * DraftProbability(first_row, j, own_.drafts[j]);
  }

  [[nodiscard]] bool MayAccept(const Distribution& d, int64_t first_row, int64_t j) const {
    const int64_t draft = own_.drafts[j];
    if (!batch_.draft_probs) return Rival(d, NoiseAt(j), draft) < 0;
    return Bar(first_row, j) < Probabilities(d)[draft].high;
  }

  void Rejection(const Distribution& d, int64_t first_row, int64_t j, int64_t token) {
    const std::vector<Range> p = Probabilities(d);
    const auto q = [&](int64_t id) { return DraftProbability(first_row, j, id); };
    const int64_t draft = own_.drafts[j];
    verdict_.Require(p[draft].low <= Bar(first_row, j), "draft ", j, " is rejected though p is ",
                     p[draft].low, " and u * q ", Bar(first_row, j));
    const rules::Noise noise = NoiseAt(j).For(rules::Purpose::kResidual);
    const auto key = [&](int64_t id, double probability) {
      if (probability <= q(id)) return -static_cast<double>(kInf);
      return std::log(probability - q(id)) + noise.Gumbel(static_cast<int32_t>(id));
    };
    verdict_.Require(p[token].high > 0, "the correction ", token, " is not kept");
    const double own_key = key(token, p[token].high);
    for (int64_t id = 0; id < std::ssize(p); ++id) {
      verdict_.Require(key(id, p[id].low) <= own_key, "the correction ", token, " should lose to ",
                       id);
    }
  }

  void FailedChain(int64_t first_row) {
    for (int64_t j = 0;; ++j) {
      const Distribution d = AtPosition(first_row, j);
      if (d.status != LOGITD_ROW_OK || j == std::ssize(own_.drafts) ||
          !MayAccept(d, first_row, j)) {
        verdict_.Status(out_.statuses[row_], d.status);
        return;
      }
    }
  }

  const Batch& batch_;
  const Outputs& out_;
  int64_t row_;
  const Parameters& own_;
  Verdict& verdict_;
  Details details_;
};

}  // namespace

std::string Violation(const Batch& batch, const Outputs& outputs) {
  Verdict verdict;
  int64_t first_row = 0;
  for (int64_t row = 0; row < std::ssize(batch.rows); ++row) {
    Checker checker(batch, outputs, row, verdict);
    switch (batch.operation) {
      case cases::Operation::kSample:
        checker.Sample();
        break;
      case cases::Operation::kFilter:
        checker.Filter();
        break;
      case cases::Operation::kTopK:
        CheckTopKRow(batch, outputs, row, verdict);
        break;
      case cases::Operation::kVerify:
        checker.Verify(first_row);
        first_row += std::ssize(batch.rows[row].drafts) + 1;
        break;
    }
    if (!verdict.text().empty()) return verdict.text() + " in " + cases::Describe(batch, row);
  }
  return "";
}

}  // namespace logitd::reference
