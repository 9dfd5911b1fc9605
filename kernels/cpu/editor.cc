#include "kernels/cpu/editor.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "kernels/rules/edits.h"

namespace logitd::cpu {
namespace {

template <typename Int>
void ForEachTokenIn(const Int* ids, const rules::ListSpan span, int32_t vocabulary, auto visit) {
  const int64_t end = span.start + span.length;
#pragma GCC unroll 2
  for (int64_t i = span.start; i < end; ++i) {
    const int64_t id = ids[i];
    if (static_cast<uint64_t>(id) < static_cast<uint64_t>(vocabulary)) [[likely]] {
      visit(static_cast<int32_t>(id), i);
    }
  }
}

// Calls visit(token, index). The IDs have been checked, but may be in memory that others can write.
void ForEachToken(const LogitdInts ids, const rules::ListSpan span, int32_t vocabulary,
                  auto visit) {
  ids.wide ? ForEachTokenIn(static_cast<const int64_t*>(ids.data), span, vocabulary, visit)
           : ForEachTokenIn(static_cast<const int32_t*>(ids.data), span, vocabulary, visit);
}

void ForEachToken(const LogitdLists& lists, int64_t row, int32_t vocabulary, auto visit) {
  ForEachToken(lists.ids, rules::SpanFor(lists, row), vocabulary, visit);
}

// Calls visit(slot, index) for those of the tokens that have a slot in the row.
void ForEachSlot(const LogitdInts ids, const rules::ListSpan span, const Row& row, auto visit) {
  // Asking a dense mask would cost a mispredicted branch, and its forbidden tokens stay at -inf.
  if (!row.IsList()) return ForEachToken(ids, span, row.scores().length, visit);
  const int32_t* words = row.mask().words;
  ForEachToken(ids, span, row.mask().width * 32, [&, words](int32_t token, int64_t i) {
    if (((words[token >> 5] >> (token & 31)) & 1) == 0) [[likely]]
      return;
    if (const int32_t slot = row.SlotOf(token); slot >= 0) visit(slot, i);
  });
}

void ForEachSlot(const LogitdLists& lists, const Position& at, const Row& row, auto visit) {
  ForEachSlot(lists.ids, rules::SpanFor(lists, at.row), row, visit);
}

bool HasAny(const LogitdLists& lists, int64_t row) { return rules::SpanFor(lists, row).length > 0; }

// One at a time, edits would cost a mispredicted branch or two each.
class EditQueue {
 public:
  EditQueue(const Loops& loops, const rules::Penalties& penalties)
      : loops_(loops), penalties_(penalties) {}

  void Add(float* score, float bias, uint32_t seen, uint32_t count) {
    places_[size_] = score;
    edits_.scores[size_] = *score;
    edits_.biases[size_] = bias;
    edits_.seen[size_] = seen;
    edits_.counts[size_] = count;
    if (++size_ == Edits::kSize) Flush();
  }

  void Flush() {
    if (size_ == 0) return;
    loops_.edit(edits_, penalties_);
    for (size_t i = 0; i < size_; ++i) *places_[i] = edits_.scores[i];
    size_ = 0;
  }

 private:
  const Loops& loops_;
  rules::Penalties penalties_;
  size_t size_ = 0;
  std::array<float*, Edits::kSize> places_;
  Edits edits_ = {};
};

}  // namespace

void Editor::TokenSet::Fill(int32_t vocabulary, int32_t word) {
  size_ = (vocabulary + kGroupSize - 1) / kGroupSize * 2;
  std::fill_n(words_.Reserve(size_), size_, word);
}

void Editor::TokenSet::Assign(int32_t vocabulary, const rules::RowMask& mask) {
  Fill(vocabulary, 0);
  std::copy_n(mask.words, std::min(size_, mask.width), words_.data());
}

uint64_t Editor::TokenSet::Group(int32_t group) const {
  uint64_t bits = 0;
  std::memcpy(&bits, words() + ptrdiff_t{2} * group, sizeof(bits));
  return bits;
}

bool Editor::Open(const Position& at, Row& row) {
  const rules::RowMask mask = rules::MaskFor(at.shaping.bitmask, at.logits_row);
  if (!mask.valid) return false;
  vocabulary_ = rules::Vocabulary(at.logits, at.shaping);
  const bool has_edits = rules::HasEdits(at.shaping) || at.drafts.length > 0;
  row.Open({.data = rules::RowData(at.logits, at.logits_row),
            .dtype = at.logits.dtype,
            .length = mask.present ? std::min(vocabulary_, mask.width * 32) : vocabulary_,
            .mask = has_edits ? Restrict(at, mask) : mask.words});
  if (has_edits) ChangeScores(at, row);
  return true;
}

const int32_t* Editor::Restrict(const Position& at, const rules::RowMask& mask) {
  TokenSet* allowed = nullptr;
  for (size_t i = 0; i < allowed_sets_.size(); ++i) {
    const LogitdLists& lists = at.shaping.allowed_token_ids[i];
    if (!rules::SpanFor(lists, at.row).present) continue;
    TokenSet& listed = allowed_sets_[i];
    listed.Fill(vocabulary_, 0);
    ForEachToken(lists, at.row, vocabulary_, [&](int32_t token, int64_t) {
      if (allowed != nullptr ? allowed->Has(token) : mask.Allows(token)) listed.Add(token);
    });
    allowed = &listed;
  }

  const auto ban = [&](int32_t token) {
    if (allowed == nullptr) {
      if (!mask.Allows(token)) return;
      allowed = allowed_sets_.data();
      mask.present ? allowed->Assign(vocabulary_, mask) : allowed->Fill(vocabulary_, ~0);
    }
    allowed->Remove(token);
  };
  for (const LogitdLists& lists : at.shaping.banned_token_ids) {
    ForEachToken(lists, at.row, vocabulary_, [&](int32_t token, int64_t) { ban(token); });
  }
  for (const LogitdLists& lists : at.shaping.logit_bias) {
    ForEachToken(lists, at.row, vocabulary_, [&](int32_t token, int64_t i) {
      if (lists.biases[i] == -rules::kInfinity) ban(token);
    });
  }
  return allowed != nullptr ? allowed->words() : mask.words;
}

bool Editor::CollectBiases(const Position& at, const Row& row) {
  const auto& pair = at.shaping.logit_bias;
  if (!HasAny(pair[0], at.row) && !HasAny(pair[1], at.row)) return false;
  biased_.Fill(row.scores().length, 0);
  biases_.Reserve(row.scores().length);
  for (const LogitdLists& lists : pair) {
    ForEachSlot(lists, at, row, [&](int32_t slot, int64_t i) {
      const float bias = lists.biases[i];
      if (!rules::IsFinite(bias)) return;
      biases_[slot] = rules::AddBias(biased_.Has(slot) ? biases_[slot] : 0, bias);
      biased_.Add(slot);
    });
  }
  return true;
}

bool Editor::CollectHistory(const Position& at, const Row& row, const rules::Penalties& penalties) {
  if (!penalties.UsesPrompt() && !penalties.UsesCounts()) return false;
  const int32_t slots = row.scores().length;
  const rules::RowMask prompt =
      penalties.UsesPrompt() ? rules::MaskFor(at.shaping.prompt_mask, at.row) : rules::RowMask();
  seen_.Assign(slots, row.IsList() ? rules::RowMask() : prompt);
  for (int32_t slot = 0; prompt.present && row.IsList() && slot < slots; ++slot) {
    if (prompt.Allows(row.ids()[slot])) seen_.Add(slot);
  }
  if (penalties.UsesPrompt()) {
    ForEachSlot(at.shaping.prompt_ids, at, row, [&](int32_t slot, int64_t) { seen_.Add(slot); });
  }

  counted_.Fill(slots, 0);
  counts_.Reserve(slots);
  const auto count = [&](int32_t slot, uint32_t times) {
    if (times == 0) return;
    counts_[slot] = counts_[slot] * static_cast<uint32_t>(counted_.Has(slot)) + times;
    counted_.Add(slot);
    seen_.Add(slot);
  };
  const LogitdInts times = at.shaping.output_ids.counts;
  ForEachSlot(at.shaping.output_ids, at, row, [&](int32_t slot, int64_t i) {
    count(slot, times.data != nullptr ? static_cast<uint32_t>(rules::At(times, i)) : 1);
  });
  ForEachSlot(at.draft_ids, at.drafts, row, [&](int32_t slot, int64_t) { count(slot, 1); });
  return true;
}

void Editor::ChangeScores(const Position& at, Row& row) {
  const rules::Penalties penalties = rules::PenaltiesFor(at.shaping, at.row);
  const bool has_biases = CollectBiases(at, row);
  const bool has_history = CollectHistory(at, row, penalties);
  EditQueue queue(row.loops(), penalties);
  const auto change = [&](int32_t group) {
    const uint64_t biased = has_biases ? biased_.Group(group) : 0;
    const uint64_t seen = has_history ? seen_.Group(group) : 0;
    const uint64_t counted = has_history ? counted_.Group(group) : 0;
    uint64_t bits = biased | seen;
    if (group < row.scores().length / kGroupSize) bits &= MaskBitsOf(row.scores(), group);
    if (bits == 0) return;
    float* scores = row.Patch(group);
    for (; bits != 0; bits &= bits - 1) {
      const int i = std::countr_zero(bits);
      const int32_t slot = group * kGroupSize + i;
      const auto bit = [i](uint64_t set) { return static_cast<uint32_t>(set >> i) & 1; };
      queue.Add(scores + i, bit(biased) != 0 ? biases_[slot] : 0, bit(seen),
                has_history ? counts_[slot] * bit(counted) : 0);
    }
  };
  const auto groups_of = [&](const TokenSet& set) {
    const int32_t groups = row.scores().groups;
    int32_t* live = live_groups_.Reserve(groups);
    return std::span(live, row.loops().list_live_groups(set.words(), groups, live));
  };
  if (has_history) std::ranges::for_each(groups_of(seen_), change);
  if (has_biases) {
    for (const int32_t group : groups_of(biased_)) {
      if (!has_history || seen_.Group(group) == 0) change(group);
    }
  }
  queue.Flush();
}

}  // namespace logitd::cpu
