#include "tests/reference/details.h"

#include "tests/reference/tolerance.h"

namespace logitd::reference {
namespace {

using cases::Ids;

int64_t CountFrom(const std::vector<float>& scores, float cut) {
  return std::ranges::count_if(scores, [&](float score) { return score >= cut; });
}

}  // namespace

void Details::KeptSet(int64_t slot, Distribution& d, int64_t token) {
  if (own_.kept_cap < 0) return NoKeptSet(slot);
  const int64_t size = out_.kept_sizes.all[slot];
  const int64_t fewest = d.greedy ? 1 : CountFrom(d.scores, d.strict_cut);
  const int64_t most = d.greedy ? 1 : CountFrom(d.scores, d.loose_cut);
  if (!verdict_.Require(size >= fewest && size <= most, "the kept size is ", size, ", not ", fewest,
                        " to ", most)) {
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
void Details::Padded(const char* name, const cases::Table<T>& table, int64_t slot, int64_t from,
                     T pad) {
  for (int64_t i = from; i < table.width; ++i) {
    const T found = table.all[slot * table.width + i];
    verdict_.Require(found == pad, name, "[", i, "] of slot ", slot, " is ", found, ", not ", pad);
  }
}

void Details::NoKeptSet(int64_t slot) {
  Padded<int64_t>("kept_sizes", out_.kept_sizes, slot, 0, 0);
  Padded<int64_t>("kept_ids", out_.kept_ids, slot, 0, -1);
}

void Details::LogprobPadding(int64_t slot, int64_t tokens, int64_t top, int64_t named,
                             int64_t entropies) {
  Padded("token_logprobs", out_.token_logprobs, slot, tokens, -kInf);
  Padded<int64_t>("ranks", out_.ranks, slot, tokens, 0);
  Padded<int64_t>("top_ids", out_.top_ids, slot, top, -1);
  Padded("top_logprobs", out_.top_logprobs, slot, top, -kInf);
  Padded("named_logprobs", out_.named_logprobs, slot, named, -kInf);
  Padded("entropies", out_.entropies, slot, entropies, 0.0F);
}

void Details::None(int64_t slot) {
  NoKeptSet(slot);
  LogprobPadding(slot, 0, 0, 0, 0);
}

// The distribution that the row's logprobs describe.
Distribution Details::Reported(int64_t logits_row, Distribution d) const {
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

void Details::Logprobs(int64_t slot, int64_t logits_row, const Distribution& drawn, Ids tokens) {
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

Ids Details::TopIds(int64_t slot, const Distribution& d) {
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

}  // namespace logitd::reference
