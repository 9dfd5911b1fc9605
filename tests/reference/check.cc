#include "tests/reference/check.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "kernels/rules/noise.h"
#include "tests/reference/distribution.h"
#include "tests/reference/verdict.h"

namespace logitd::reference {
namespace {

using cases::Batch;
using cases::Ids;
using cases::kInf;
using cases::Outputs;
using cases::Parameters;

constexpr double kLogprobTolerance = 1e-5;

// Whether an f32 result lies, within the tolerance, between two f64 bounds.
bool Near(float found, double low, double high) {
  if (high == -kInf) return found == -kInf;
  if (high < -FLT_MAX) return found <= -FLT_MAX;
  const auto slack = [](double x) { return kLogprobTolerance * std::max(1.0, std::fabs(x)); };
  return found <= high + slack(high) && (low < -FLT_MAX || found >= low - slack(low));
}

int64_t CountFrom(const std::vector<float>& scores, float cut) {
  return std::ranges::count_if(scores, [&](float score) { return score >= cut; });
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
    return score >= strict_cut_ ? strict_.Logprob(score) : loose_.LogWeight(score) + Top();
  }
  [[nodiscard]] bool Admits(float logprob, float score) const {
    return logprob == -kInf ? Low(score) < -FLT_MAX
                            : Near(logprob, loose_.Logprob(score), High(score));
  }
  [[nodiscard]] bool AdmitsEntropy(float entropy) const {
    return Near(entropy, strict_.entropy(), loose_.entropy());
  }

 private:
  // The highest score's logprob under the strict cut.
  [[nodiscard]] double Top() const { return -strict_.log_total(); }

  float strict_cut_;
  Softmax strict_;
  Softmax loose_;
};

// Checks one row, or one chain.
class Checker {
 public:
  Checker(const Batch& batch, const Outputs& outputs, int64_t row, Verdict& verdict)
      : batch_(batch), out_(outputs), row_(row), own_(batch.rows[row]), verdict_(verdict) {}

  void Sample() {
    Distribution d = Distribute(batch_, row_, own_);
    if (!verdict_.Status(out_.statuses[row_], d.status)) return;
    Ids tokens = out_.tokens.Row(row_);
    if (d.status != LOGITD_ROW_OK) {
      verdict_.Equal("tokens", tokens, Ids(tokens.size(), batch_.failed_token));
      return NoDetails(row_);
    }
    if (!Emitted(tokens, own_.n)) return;
    KeptSet(row_, d, tokens[0]);
    for (int32_t draw = 0; draw < own_.n; ++draw) {
      Draw(d, NoiseAt(0).For(rules::Purpose::kSample, draw), tokens[draw]);
    }
    Logprobs(row_, row_, d, tokens);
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
      for (int64_t j = 0; j < positions; ++j) NoDetails(row_ * positions + j);
      return FailedChain(first_row);
    }
    if (!verdict_.Require(accepted >= 0 && accepted <= drafts, "accepted is ", accepted) ||
        !Emitted(tokens, accepted + 1)) {
      return;
    }
    for (int64_t j = 0; j <= accepted; ++j) {
      Distribution d = AtPosition(first_row, j);
      if (!verdict_.Status(LOGITD_ROW_OK, d.status)) return;
      KeptSet(row_ * positions + j, d, tokens[j]);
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
      Logprobs(row_ * positions + j, first_row + j, d, {tokens[j]});
    }
    for (int64_t j = accepted + 1; j < positions; ++j) NoDetails(row_ * positions + j);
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

  // Also pins the cut down, where the kept set's size shows it.
  void KeptSet(int64_t slot, Distribution& d, int64_t token) {
    if (own_.kept_cap < 0) return NoKeptSet(slot);
    const int64_t size = out_.kept_sizes.all[slot];
    const int64_t fewest = d.greedy ? 1 : CountFrom(d.scores, d.strict_cut);
    const int64_t most = d.greedy ? 1 : CountFrom(d.scores, d.loose_cut);
    if (!verdict_.Require(size >= fewest && size <= most, "the kept size is ", size, ", not ",
                          fewest, " to ", most)) {
      return;
    }
    Ids kept = {token};
    if (!d.greedy) {
      std::vector<float> scores = d.scores;
      std::ranges::nth_element(scores, scores.end() - size);
      d.strict_cut = d.loose_cut = *(scores.end() - size);
      kept.clear();
      for (int64_t id = 0; id < std::ssize(scores); ++id) {
        if (d.scores[id] >= d.strict_cut) kept.push_back(id);
      }
      verdict_.Require(std::ssize(kept) == size, "the kept size ", size, " splits a tie");
    }
    if (size > own_.kept_cap) kept.clear();
    kept.resize(out_.kept_ids.width, -1);
    verdict_.Equal("kept_ids", out_.kept_ids.Row(slot), kept);
  }

  template <typename T>
  void Padded(const char* name, const cases::Table<T>& table, int64_t slot, int64_t from, T pad) {
    for (int64_t i = from; i < table.width; ++i) {
      const T found = table.all[slot * table.width + i];
      verdict_.Require(found == pad, name, "[", i, "] of slot ", slot, " is ", found, ", not ",
                       pad);
    }
  }

  void NoKeptSet(int64_t slot) {
    Padded<int64_t>("kept_sizes", out_.kept_sizes, slot, 0, 0);
    Padded<int64_t>("kept_ids", out_.kept_ids, slot, 0, -1);
  }

  void LogprobPadding(int64_t slot, int64_t tokens, int64_t top, int64_t named, int64_t entropies) {
    Padded("token_logprobs", out_.token_logprobs, slot, tokens, -kInf);
    Padded<int64_t>("ranks", out_.ranks, slot, tokens, 0);
    Padded<int64_t>("top_ids", out_.top_ids, slot, top, -1);
    Padded("top_logprobs", out_.top_logprobs, slot, top, -kInf);
    Padded("named_logprobs", out_.named_logprobs, slot, named, -kInf);
    Padded("entropies", out_.entropies, slot, entropies, 0.0F);
  }

  void NoDetails(int64_t slot) {
    NoKeptSet(slot);
    LogprobPadding(slot, 0, 0, 0, 0);
  }

  // The distribution that the row's logprobs describe.
  [[nodiscard]] Distribution Reported(int64_t logits_row, Distribution d) const {
    if (own_.logprob_mode == LOGITD_LOGPROBS_RAW) {
      d.temperature = 1;
      for (int64_t id = 0; id < std::ssize(d.scores); ++id) {
        const float logit = batch_.logits.At(logits_row, id);
        d.scores[id] = std::isnan(logit) ? -kInf : logit;
      }
    }
    if (d.greedy || own_.logprob_mode != LOGITD_LOGPROBS_PROCESSED) {
      d.strict_cut = d.loose_cut = -FLT_MAX;
    }
    return d;
  }

  void Logprobs(int64_t slot, int64_t logits_row, const Distribution& drawn, Ids tokens) {
    if (own_.logprobs < 0 && own_.named.empty() && own_.entropy == 0) {
      return LogprobPadding(slot, 0, 0, 0, 0);
    }
    const Distribution d = Reported(logits_row, drawn);
    const LogprobBounds bounds(d.scores, d.temperature, d.strict_cut, d.loose_cut);
    const auto check = [&](const char* name, const cases::Table<float>& table, const Ids& ids) {
      for (size_t i = 0; i < ids.size(); ++i) {
        const float found = table.all[slot * table.width + i];
        const float score = d.scores[ids[i]];
        verdict_.Require(bounds.Admits(found, score), name, "[", i, "] of token ", ids[i], " is ",
                         found, ", not ", bounds.High(score));
      }
    };
    if (own_.logprobs < 0) tokens.clear();
    check("token_logprobs", out_.token_logprobs, tokens);
    for (size_t i = 0; i < tokens.size(); ++i) {
      const float score = d.scores[tokens[i]];
      const int64_t rank = 1 + std::ranges::count_if(d.scores, [&](float x) { return x > score; });
      const int64_t found = out_.ranks.all[slot * out_.ranks.width + i];
      verdict_.Require(found == rank, "ranks[", i, "] is ", found, ", not ", rank);
    }
    const Ids top = TopIds(slot, d);
    check("top_logprobs", out_.top_logprobs, top);
    check("named_logprobs", out_.named_logprobs, own_.named);
    if (own_.entropy != 0) {
      const float found = out_.entropies.all[slot];
      verdict_.Require(bounds.AdmitsEntropy(found), "the entropy is ", found, ", not ",
                       Softmax(d.scores, d.temperature, d.strict_cut).entropy());
    }
    LogprobPadding(slot, std::ssize(tokens), std::ssize(top), std::ssize(own_.named), own_.entropy);
  }

  Ids TopIds(int64_t slot, const Distribution& d) {
    if (own_.logprobs <= 0) return {};
    Ids top;
    for (int64_t id = 0; id < std::ssize(d.scores); ++id) {
      if (d.scores[id] >= d.loose_cut) top.push_back(id);
    }
    const int64_t count = std::min(own_.logprobs, std::ssize(top));
    std::ranges::partial_sort(top, top.begin() + count, {},
                              [&](int64_t id) { return std::pair(-d.scores[id], id); });
    top.resize(count);
    Ids found = out_.top_ids.Row(slot);
    while (d.scores[top.back()] < d.strict_cut && found[top.size() - 1] == -1) top.pop_back();
    found.resize(top.size());
    verdict_.Equal("top_ids", found, top);
    return top;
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
      p[id] = {std::exp(low * (1 + kLogprobTolerance) - kLogprobTolerance),
               std::exp(high * (1 - kLogprobTolerance) + kLogprobTolerance)};
    }
    return p;
  }

  [[nodiscard]] double DraftProbability(int64_t first_row, int64_t position, int64_t id) const {
    return batch_.draft_probs->At(first_row - row_ + position, id);
  }

  [[nodiscard]] bool MayAccept(const Distribution& d, int64_t first_row, int64_t j) const {
    const int64_t draft = own_.drafts[j];
    if (!batch_.draft_probs) return Rival(d, NoiseAt(j), draft) < 0;
    // u is at least 2^-53.
    return 0x1p-53 * DraftProbability(first_row, j, draft) < Probabilities(d)[draft].high ||
           (DraftProbability(first_row, j, draft) == 0 && !d.greedy &&
            d.scores[draft] >= d.loose_cut);
  }

  void Rejection(const Distribution& d, int64_t first_row, int64_t j, int64_t token) {
    const std::vector<Range> p = Probabilities(d);
    const auto q = [&](int64_t id) { return DraftProbability(first_row, j, id); };
    const int64_t draft = own_.drafts[j];
    verdict_.Require(p[draft].low <= q(draft) || p[draft].low < FLT_MIN, "draft ", j,
                     " is rejected though p ", p[draft].low, " exceeds q ", q(draft));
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
