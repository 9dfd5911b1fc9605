#include "kernels/cpu/editor.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>

#include "kernels/rules/edits.h"

namespace logitd::cpu {
namespace {

// Calls visit(token, index). The IDs have been checked, but may be in memory that others can write.
void ForEachToken(const LogitdInts ids, const rules::ListSpan span, int32_t vocabulary,
                  auto visit) {
  for (int64_t i = span.start; i < span.start + span.length; ++i) {
    const int64_t id = rules::At(ids, i);
    if (rules::IsToken(id, vocabulary)) visit(static_cast<int32_t>(id), i);
  }
}

void ForEachToken(const LogitdLists& lists, int64_t row, int32_t vocabulary, auto visit) {
  ForEachToken(lists.ids, rules::SpanFor(lists, row), vocabulary, visit);
}

bool HasAny(const LogitdLists& lists, int64_t row) { return rules::SpanFor(lists, row).length > 0; }

}  // namespace

void Editor::TokenSet::Fill(int32_t vocabulary, int32_t word) {
  size_ = (vocabulary + kGroupSize - 1) / kGroupSize * 2;
  std::fill_n(words_.Reserve(size_), size_, word);
}

void Editor::TokenSet::Assign(int32_t vocabulary, const rules::RowMask& mask) {
  Fill(vocabulary, 0);
  std::copy_n(mask.words, std::min(size_, mask.width), words_.data());
}

void Editor::TokenSet::Intersect(const TokenSet& other) {
  std::transform(words(), words() + size_, other.words(), words_.data(), std::bit_and());
}

uint64_t Editor::TokenSet::Group(int32_t group) const {
  uint64_t bits = 0;
  std::memcpy(&bits, words() + ptrdiff_t{2} * group, sizeof(bits));
  return bits;
}

LogitdRowStatus Editor::Load(const Position& at, Row& row) {
  const rules::RowMask mask = rules::MaskFor(at.shaping.bitmask, at.logits_row);
  if (!mask.valid) return LOGITD_ROW_INVALID;
  vocabulary_ = rules::Vocabulary(at.logits, at.shaping);
  const bool has_edits = rules::HasEdits(at.shaping) || at.drafts.length > 0;
  row.Open({.data = rules::RowData(at.logits, at.logits_row),
            .dtype = at.logits.dtype,
            .length = mask.present ? std::min(vocabulary_, mask.width * 32) : vocabulary_,
            .mask = has_edits && Restrict(at, mask) ? allowed_.words() : mask.words});
  if (has_edits) ChangeScores(at, row);
  if (!row.Summarize()) return LOGITD_ROW_NAN;
  return row.highest() >= rules::kLowest ? LOGITD_ROW_OK : LOGITD_ROW_EMPTY;
}

bool Editor::Restrict(const Position& at, const rules::RowMask& mask) {
  bool restricted = false;
  const auto allowed = [&]() -> TokenSet& {
    if (!restricted && mask.present) allowed_.Assign(vocabulary_, mask);
    if (!restricted && !mask.present) allowed_.Fill(vocabulary_, ~0);
    restricted = true;
    return allowed_;
  };
  for (const LogitdLists& lists : at.shaping.allowed_token_ids) {
    if (!rules::SpanFor(lists, at.row).present) continue;
    listed_.Fill(vocabulary_, 0);
    ForEachToken(lists, at.row, vocabulary_, [&](int32_t token, int64_t) { listed_.Add(token); });
    allowed().Intersect(listed_);
  }
  for (const LogitdLists& lists : at.shaping.banned_token_ids) {
    ForEachToken(lists, at.row, vocabulary_,
                 [&](int32_t token, int64_t) { allowed().Remove(token); });
  }
  for (const LogitdLists& lists : at.shaping.logit_bias) {
    ForEachToken(lists, at.row, vocabulary_, [&](int32_t token, int64_t i) {
      if (lists.biases[i] == -rules::kInfinity) allowed().Remove(token);
    });
  }
  return restricted;
}

bool Editor::CollectBiases(const Position& at) {
  const auto& pair = at.shaping.logit_bias;
  if (!HasAny(pair[0], at.row) && !HasAny(pair[1], at.row)) return false;
  biased_.Fill(vocabulary_, 0);
  biases_.Reserve(vocabulary_);
  for (const LogitdLists& lists : pair) {
    ForEachToken(lists, at.row, vocabulary_, [&](int32_t token, int64_t i) {
      const float bias = lists.biases[i];
      if (!rules::IsFinite(bias)) return;
      biases_[token] = rules::AddBias(biased_.Has(token) ? biases_[token] : 0, bias);
      biased_.Add(token);
    });
  }
  return true;
}

bool Editor::CollectHistory(const Position& at, const rules::Penalties& penalties) {
  if (!penalties.UsesPrompt() && !penalties.UsesCounts()) return false;
  seen_.Assign(vocabulary_, penalties.UsesPrompt() ? rules::MaskFor(at.shaping.prompt_mask, at.row)
                                                   : rules::RowMask());
  if (penalties.UsesPrompt()) {
    ForEachToken(at.shaping.prompt_ids, at.row, vocabulary_,
                 [&](int32_t token, int64_t) { seen_.Add(token); });
  }

  counted_.Fill(vocabulary_, 0);
  counts_.Reserve(vocabulary_);
  const auto count = [&](int32_t token, uint32_t times) {
    if (times == 0) return;
    counts_[token] = counts_[token] * static_cast<uint32_t>(counted_.Has(token)) + times;
    counted_.Add(token);
  };
  const LogitdInts times = at.shaping.output_ids.counts;
  ForEachToken(at.shaping.output_ids, at.row, vocabulary_, [&](int32_t token, int64_t i) {
    count(token, times.data != nullptr ? static_cast<uint32_t>(rules::At(times, i)) : 1);
  });
  ForEachToken(at.draft_ids, at.drafts, vocabulary_,
               [&](int32_t token, int64_t) { count(token, 1); });
  return true;
}

void Editor::ChangeScores(const Position& at, Row& row) {
  const rules::Penalties penalties = rules::PenaltiesFor(at.shaping, at.row);
  const bool has_biases = CollectBiases(at);
  const bool has_history = CollectHistory(at, penalties);
  if (!has_biases && !has_history) return;
  for (int32_t group = 0; group < row.scores().groups; ++group) {
    const uint64_t biased = has_biases ? biased_.Group(group) : 0;
    const uint64_t counted = has_history ? counted_.Group(group) : 0;
    const uint64_t seen = has_history ? seen_.Group(group) | counted : 0;
    uint64_t bits = biased | seen;
    if (group < row.scores().length / kGroupSize) bits &= MaskBitsOf(row.scores(), group);
    if (bits == 0) continue;
    float* scores = row.Patch(group);
    for (; bits != 0; bits &= bits - 1) {
      const int i = std::countr_zero(bits);
      const int32_t token = group * kGroupSize + i;
      const auto has = [i](uint64_t set) { return ((set >> i) & 1) != 0; };
      scores[i] = rules::EditedScore(scores[i], has(biased) ? biases_[token] : 0, has(seen),
                                     has(counted) ? counts_[token] : 0, penalties);
    }
  }
}

}  // namespace logitd::cpu
