#include "kernels/api/row_check.h"

#include <algorithm>
#include <span>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "kernels/rules/arrays.h"
#include "kernels/rules/edits.h"
#include "kernels/rules/parameters.h"

namespace logitd {
namespace {

// Histories are long and nearly always valid, so the loop has no exit and vectorises.
template <typename Int>
bool AllTokens(const void* ids, const rules::ListSpan& span, int32_t vocabulary) {
  Int signs = 0;
  for (const Int id : std::span(static_cast<const Int*>(ids) + span.start, span.length)) {
    signs |= id | static_cast<Int>(std::make_unsigned_t<Int>(vocabulary - 1) - id);
  }
  return signs >= 0;
}

}  // namespace

std::string Fault::Describe() const {
  return value ? absl::StrCat(field, problem, *value) : absl::StrCat(field, problem);
}

Fault RowCheck::List(const char* field, const LogitdLists& lists, ListKind kind, int64_t row,
                     int32_t vocabulary) {
  const rules::ListSpan span = rules::SpanFor(lists, row);
  if (!span.valid) return {field, " has a start or a length that is negative or out of bounds"};
  if (span.length == 0) return {};
  const int64_t end = span.start + span.length;

  const auto all_tokens = lists.ids.wide ? AllTokens<int64_t> : AllTokens<int32_t>;
  if (!all_tokens(lists.ids.data, span, vocabulary)) {
    int64_t at = span.start;
    while (at + 1 < end && rules::IsToken(rules::At(lists.ids, at), vocabulary)) ++at;
    return {field, " holds an ID outside the vocabulary: ", rules::At(lists.ids, at)};
  }
  if (kind == ListKind::kCounted && lists.counts.data != nullptr) {
    for (int64_t i = span.start; i < end; ++i) {
      const int64_t count = rules::At(lists.counts, i);
      if (!rules::IsCount(count)) return {field, " holds a count outside [0, 2^31): ", count};
    }
  }
  if (kind == ListKind::kBiases) {
    listed_.assign(vocabulary, false);
    for (int64_t i = span.start; i < end; ++i) {
      const int64_t id = std::clamp<int64_t>(rules::At(lists.ids, i), 0, vocabulary - 1);
      if (!rules::IsBias(lists.biases[i])) return {field, " is NaN or +inf for token ", id};
      if (listed_[id]) return {field, " holds more than one value for token ", id};
      listed_[id] = true;
    }
  }
  return {};
}

Fault RowCheck::Mask(const char* field, const LogitdBitmask& bitmask, int64_t row) {
  if (rules::MaskFor(bitmask, row).valid) return {};
  return {field, " has no mask at mask_index ", rules::At(bitmask.index, row)};
}

Fault RowCheck::Shaping(const LogitdShaping& shaping, int64_t row, int32_t vocabulary) {
  if (const char* fault = rules::FiltersFor(shaping, row).Fault()) return {fault};
  if (const char* fault = rules::PenaltiesFor(shaping, row).Fault()) return {fault};
  if (!rules::HasEdits(shaping)) return {};
  if (const Fault fault = Mask("prompt_mask", shaping.prompt_mask, row)) return fault;
  return FindInLists(shaping, [&](const char* field, const LogitdLists& lists, ListKind kind) {
    return List(field, lists, kind, row, vocabulary);
  });
}

Fault RowCheck::Details(const LogitdDetails& details, int64_t row, int32_t vocabulary) {
  if (const char* fault = rules::WishesFor(details, row).Fault(details)) return {fault};
  return List("logprob_token_ids", details.logprob_token_ids, ListKind::kIds, row, vocabulary);
}

Fault RowCheck::Row(const LogitdSampleCall& call, int64_t row) {
  const int32_t vocabulary = rules::Vocabulary(call.logits, call.shaping);
  if (const char* fault = rules::DrawsFault(rules::ValueFor(call.n, row), call.draws)) {
    return {fault};
  }
  if (const Fault fault = Mask("bitmask", call.shaping.bitmask, row)) return fault;
  if (const Fault fault = Shaping(call.shaping, row, vocabulary)) return fault;
  return Details(call.details, row, vocabulary);
}

Fault RowCheck::Row(const LogitdFilterCall& call, int64_t row) {
  if (const Fault fault = Mask("bitmask", call.shaping.bitmask, row)) return fault;
  return Shaping(call.shaping, row, rules::Vocabulary(call.logits, call.shaping));
}

Fault RowCheck::Chain(const LogitdVerifyCall& call, int64_t chain) {
  const int32_t vocabulary = rules::Vocabulary(call.logits, call.shaping);
  if (const Fault fault = List("draft_ids", call.draft_ids, ListKind::kIds, chain, vocabulary)) {
    return fault;
  }
  if (const Fault fault = Shaping(call.shaping, chain, vocabulary)) return fault;
  return Details(call.details, chain, vocabulary);
}

}  // namespace logitd
