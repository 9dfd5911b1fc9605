#include "kernels/cpu/reporter.h"

#include <algorithm>

#include "kernels/api/array_walk.h"
#include "kernels/rules/probability.h"

namespace logitd::cpu {
namespace {

template <typename T>
void FillSlot(T* output, const Slot& slot, int64_t width, T value) {
  if (output != nullptr) std::fill_n(output + slot.index * width, width, value);
}

void ReportKept(int64_t cap, Distribution& distribution, std::span<const int32_t> tokens,
                const Slot& slot) {
  const LogitdDetails& details = slot.details;
  const std::span<const int32_t> kept =
      distribution.filters().IsGreedy()
          ? tokens.first(1)
          : distribution.selector().AtLeast(distribution.row(), distribution.Cut());
  details.kept_sizes[slot.index] = static_cast<int32_t>(kept.size());
  if (details.kept_ids != nullptr && std::ssize(kept) <= cap) {
    std::ranges::copy(kept, details.kept_ids + slot.index * details.kept_width);
  }
}

int32_t Rank(const Row& row, float score) {
  return 1 + (score < row.highest()
                  ? row.loops().count(row.scores(), rules::NextAbove(score), INT32_MAX)
                  : 0);
}

}  // namespace

void Reporter::Clear(const Slot& slot) {
  const LogitdDetails& details = slot.details;
  FillSlot(details.token_logprobs, slot, slot.draws, -rules::kInfinity);
  FillSlot(details.ranks, slot, slot.draws, 0);
  if (details.top_ids.wide) {
    FillSlot(static_cast<int64_t*>(details.top_ids.data), slot, details.top_width, int64_t{-1});
  } else {
    FillSlot(static_cast<int32_t*>(details.top_ids.data), slot, details.top_width, -1);
  }
  FillSlot(details.top_logprobs, slot, details.top_width, -rules::kInfinity);
  FillSlot(details.named_logprobs, slot, NamedWidth(details), -rules::kInfinity);
  FillSlot(details.entropies, slot, 1, 0.0F);
  FillSlot(details.kept_sizes, slot, 1, 0);
  FillSlot(details.kept_ids, slot, details.kept_width, -1);
}

bool Reporter::NeedsCut(const LogitdDetails& details, int64_t row) {
  const rules::Wishes wishes = rules::WishesFor(details, row);
  return wishes.kept_cap >= 0 || wishes.mode == LOGITD_LOGPROBS_PROCESSED;
}

void Reporter::Report(const Position& at, Distribution& distribution,
                      std::span<const int32_t> tokens, const Slot& slot) {
  const rules::Wishes wishes = rules::WishesFor(slot.details, at.row);
  if (wishes.Fault(slot.details) != nullptr) return;  // Only if the caller's memory has changed.
  if (wishes.kept_cap >= 0 && slot.details.kept_sizes != nullptr) {
    ReportKept(wishes.kept_cap, distribution, tokens, slot);
  }
  ReportLogprobs(at, wishes, distribution, tokens, slot);
}

const Row& Reporter::RawRow(const Position& at, const Distribution& distribution) {
  const Row& shaped = distribution.row();
  const int32_t vocabulary = rules::Vocabulary(at.logits, at.shaping);
  if (shaped.IsUntouched(vocabulary)) return shaped;
  raw_.Open({.data = rules::RowData(at.logits, at.logits_row),
             .dtype = at.logits.dtype,
             .length = vocabulary});
  raw_.Summarize();
  return raw_;
}

void Reporter::ReportLogprobs(const Position& at, const rules::Wishes& wishes,
                              Distribution& distribution, std::span<const int32_t> tokens,
                              const Slot& slot) {
  const LogitdDetails& details = slot.details;
  const rules::ListSpan named = rules::SpanFor(details.logprob_token_ids, at.row);
  const bool wants_tokens = wishes.logprobs >= 0 && details.token_logprobs != nullptr;
  const bool wants_top = wishes.logprobs > 0 && details.top_logprobs != nullptr;
  const bool wants_named = named.length > 0 && details.named_logprobs != nullptr;
  const bool wants_entropy = wishes.entropy != 0 && details.entropies != nullptr;
  if (!wants_tokens && !wants_top && !wants_named && !wants_entropy) return;

  const rules::Filters& filters = distribution.filters();
  const Row& row =
      wishes.mode == LOGITD_LOGPROBS_RAW ? RawRow(at, distribution) : distribution.row();
  const rules::Scale scale(row.highest(), rules::LogprobTemperature(filters, wishes.mode));
  const float cut = wishes.mode == LOGITD_LOGPROBS_PROCESSED ? distribution.Cut() : rules::kLowest;
  const float floor = rules::LogprobFloor(filters, wishes.mode, cut);
  const WeightSums sums = wants_entropy
                              ? row.loops().weigh_surprise(row.scores(), scale, floor)
                              : WeightSums{row.loops().weigh(row.scores(), scale, floor), 0};
  const double log_total = rules::LogTotal(sums.weight);
  const auto logprob = [&](float score) {
    return score >= floor ? rules::Logprob(scale, score, log_total) : -rules::kInfinity;
  };

  if (wants_entropy) details.entropies[slot.index] = rules::Entropy(sums.weight, sums.surprise);
  if (wants_tokens) {
    int64_t out = slot.index * slot.draws;
    for (const int32_t token : tokens) {
      details.token_logprobs[out] = logprob(row.Score(token));
      details.ranks[out++] = Rank(row, row.Score(token));
    }
  }
  if (wants_top) {
    int64_t out = slot.index * details.top_width;
    const auto count = static_cast<int32_t>(wishes.logprobs);
    for (const uint64_t key : distribution.selector().Top(row, count, floor, /*sorted=*/true)) {
      const int32_t token = rules::TokenOfRankKey(key);
      rules::Put(details.top_ids, out, token);
      details.top_logprobs[out++] = logprob(row.Score(token));
    }
  }
  for (int64_t i = 0; wants_named && i < named.length; ++i) {
    const int64_t id = rules::At(details.logprob_token_ids.ids, named.start + i);
    if (!rules::IsToken(id, rules::Vocabulary(at.logits, at.shaping))) continue;
    details.named_logprobs[slot.index * NamedWidth(details) + i] =
        logprob(row.Score(static_cast<int32_t>(id)));
  }
}

}  // namespace logitd::cpu
