#include "kernels/cpu/worker.h"

#include <algorithm>

#include "kernels/api/array_walk.h"
#include "kernels/rules/probability.h"

namespace logitd::cpu {
namespace {

// Logits that change during a call can leave a draw with nothing to return.
constexpr LogitdRowStatus kVanished = LOGITD_ROW_EMPTY;

void FillTokens(const LogitdIntsOut& tokens, int64_t begin, int64_t end, int64_t value) {
  for (int64_t i = begin; i < end; ++i) rules::Put(tokens, i, value);
}

void DropAll(const LogitdFilterCall& call, void* output) {
  BestLoops().write_kept({.dtype = OutputDtype(call)}, rules::kLowest,
                         static_cast<int32_t>(call.logits.columns), output);
}

}  // namespace

void Worker::Sample(const LogitdSampleCall& call, int64_t row) {
  Reporter::Clear({call.details, row, call.draws});
  const LogitdRowStatus status = DrawTokens(call, row);
  if (status != LOGITD_ROW_OK) {
    FillTokens(call.tokens, row * call.draws, (row + 1) * call.draws, call.failed_token);
  }
  call.statuses[row] = status;
}

LogitdRowStatus Worker::DrawTokens(const LogitdSampleCall& call, int64_t row) {
  if (check_.Row(call, row)) return LOGITD_ROW_INVALID;
  const Position at = {call.logits, call.shaping, row, row};
  if (!distribution_.Open(at)) return LOGITD_ROW_INVALID;
  // Here the key's long chain of steps fills the wait for the row's first scores.
  const rules::Noise noise = distribution_.filters().IsGreedy()
                                 ? rules::Noise()
                                 : rules::Noise(rules::CoordinatesFor(call.seeding, row));
  if (const LogitdRowStatus status = distribution_.Read(); status != LOGITD_ROW_OK) return status;

  const auto n =
      static_cast<int32_t>(std::clamp<int64_t>(rules::ValueFor(call.n, row), 1, call.draws));
  if (n > 1 || Reporter::NeedsCut(call.details, row)) distribution_.Cut();
  const std::span tokens(tokens_.Reserve(n), n);
  for (int32_t draw = 0; draw < n; ++draw) {
    tokens[draw] = distribution_.Draw(noise.For(rules::Purpose::kSample, draw));
    if (tokens[draw] < 0) return kVanished;
    rules::Put(call.tokens, row * call.draws + draw, tokens[draw]);
  }
  FillTokens(call.tokens, row * call.draws + n, (row + 1) * call.draws, -1);
  reporter_.Report(at, distribution_, tokens, {call.details, row, call.draws});
  return LOGITD_ROW_OK;
}

void Worker::Filter(const LogitdFilterCall& call, int64_t row) {
  const int32_t dtype = OutputDtype(call);
  void* output =
      static_cast<char*>(call.output) + row * call.output_stride * rules::ElementBytes(dtype);
  const bool valid =
      !check_.Row(call, row) && distribution_.Open({call.logits, call.shaping, row, row});
  const LogitdRowStatus status = valid ? WriteFiltered(call, output) : LOGITD_ROW_INVALID;
  if (status != LOGITD_ROW_OK) DropAll(call, output);
  call.statuses[row] = status;
}

LogitdRowStatus Worker::WriteFiltered(const LogitdFilterCall& call, void* output) {
  const Row& row = distribution_.row();
  const Scores& scores = row.scores();
  const Loops& loops = row.loops();
  const rules::Filters& filters = distribution_.filters();
  const bool processed = call.values == LOGITD_VALUES_PROCESSED;
  auto columns = static_cast<int32_t>(call.logits.columns);
  const bool has_cut = filters.IsGreedy() || filters.Truncates(scores.length);
  if (!has_cut && !processed && !row.IsList()) return loops.write_allowed(scores, columns, output);
  if (const LogitdRowStatus status = distribution_.Read(); status != LOGITD_ROW_OK) return status;

  void* slots = output;
  if (row.IsList()) {
    columns = scores.length;
    slots = list_.Reserve(columns * sizeof(float));
  }
  if (processed) {
    loops.write_logprobs(scores, distribution_.scale(), distribution_.Cut(),
                         rules::LogTotal(distribution_.KeptWeight()), columns,
                         static_cast<float*>(slots));
  } else {
    loops.write_kept(scores, distribution_.Cut(), columns, slots);
  }
  if (row.IsList()) {
    DropAll(call, output);
    loops.scatter(slots, OutputDtype(call), row.ids(), output);
  }
  return LOGITD_ROW_OK;
}

void Worker::TopK(const LogitdTopKCall& call, int64_t row, int64_t sequence) {
  std::fill_n(call.indices + row * call.width, call.width, call.fill);
  if (call.values != nullptr) {
    std::fill_n(call.values + row * call.width, call.width,
                call.lowest_first ? rules::kInfinity : -rules::kInfinity);
  }
  call.statuses[row] = sequence < 0 ? LOGITD_ROW_INVALID : SelectTop(call, row, sequence);
}

LogitdRowStatus Worker::SelectTop(const LogitdTopKCall& call, int64_t row, int64_t sequence) {
  const rules::Selection selection = rules::SelectionFor(call, row, sequence);
  if (selection.Fault(call) != nullptr) return LOGITD_ROW_INVALID;
  const void* data = rules::RowData(call.scores, row);
  scores_.Open({.data = data,
                .dtype = call.scores.dtype,
                .length = static_cast<int32_t>(selection.length),
                .negated = call.lowest_first});
  if (!scores_.Summarize()) return LOGITD_ROW_NAN;

  float floor = -rules::kInfinity;
  if (selection.has_threshold) {
    const float threshold = call.lowest_first ? -selection.threshold : selection.threshold;
    if (threshold >= scores_.highest()) return LOGITD_ROW_OK;
    floor = rules::NextAbove(threshold);
  }
  int64_t out = row * call.width;
  for (const uint64_t key : distribution_.selector().Top(scores_, static_cast<int32_t>(selection.k),
                                                         floor, call.sorted)) {
    const int32_t index = rules::TokenOfRankKey(key);
    if (call.values != nullptr) call.values[out] = rules::ElementAt(data, call.scores.dtype, index);
    call.indices[out++] = index;
  }
  return LOGITD_ROW_OK;
}

void Worker::Verify(const LogitdVerifyCall& call, int64_t chain, int64_t first_draft) {
  const auto clear = [&] {
    const int64_t slots = SlotsPerChain(call);
    for (int64_t slot = chain * slots; slot < (chain + 1) * slots; ++slot) {
      rules::Put(call.tokens, slot, -1);
      Reporter::Clear({call.details, slot, 1});
    }
    call.accepted[chain] = 0;
  };
  clear();
  const LogitdRowStatus status = EmitChain(call, chain, first_draft);
  if (status != LOGITD_ROW_OK) clear();
  call.statuses[chain] = status;
}

LogitdRowStatus Worker::EmitChain(const LogitdVerifyCall& call, int64_t chain,
                                  int64_t first_draft) {
  const rules::ListSpan drafts = rules::SpanFor(call.draft_ids, chain);
  const int64_t first_row = first_draft + chain;
  if (check_.Chain(call, chain) || first_draft + drafts.length > call.logits.rows - call.chains) {
    return LOGITD_ROW_INVALID;
  }
  const int32_t vocabulary = rules::Vocabulary(call.logits, call.shaping);
  for (int64_t position = 0;; ++position) {
    int64_t draft = -1;
    if (position < drafts.length) {
      draft = rules::At(call.draft_ids.ids, drafts.start + position);
      if (!rules::IsToken(draft, vocabulary)) return LOGITD_ROW_INVALID;
    }
    const Position at = {.logits = call.logits,
                         .shaping = call.shaping,
                         .logits_row = first_row + position,
                         .row = chain,
                         .draft_ids = call.draft_ids.ids,
                         .drafts = {.start = drafts.start, .length = position}};
    const Verdict verdict = Judge(call, at, static_cast<int32_t>(draft));
    if (verdict.status != LOGITD_ROW_OK) return verdict.status;
    if (verdict.token < 0) return kVanished;
    const int64_t slot = chain * SlotsPerChain(call) + position;
    rules::Put(call.tokens, slot, verdict.token);
    reporter_.Report(at, distribution_, {&verdict.token, 1}, {call.details, slot, 1});
    if (!verdict.accepted) {
      call.accepted[chain] = static_cast<int32_t>(position);
      return LOGITD_ROW_OK;
    }
  }
}

Worker::Verdict Worker::Judge(const LogitdVerifyCall& call, const Position& at, int32_t draft) {
  const LogitdRowStatus status = distribution_.Load(at);
  rules::Coordinates coordinates = rules::CoordinatesFor(call.seeding, at.row);
  coordinates.offset += at.drafts.length;
  const rules::Noise noise(coordinates);

  if (call.draft_probs.data == nullptr || draft < 0 || distribution_.filters().IsGreedy()) {
    if (status != LOGITD_ROW_OK) return {status};
    if (Reporter::NeedsCut(call.details, at.row)) distribution_.Cut();
    const int32_t token = distribution_.Draw(noise);
    return {status, token, token == draft};
  }

  const Row::Source q = {.data = rules::RowData(call.draft_probs, at.logits_row - at.row),
                         .dtype = call.draft_probs.dtype,
                         .length = rules::Vocabulary(call.logits, call.shaping)};
  const float draft_q = rules::ElementAt(q.data, q.dtype, draft);
  if (!rules::IsDraftProbability(draft_q)) return {LOGITD_ROW_INVALID};
  if (status != LOGITD_ROW_OK) return {status};
  if (rules::AcceptsDraft(noise, distribution_.Probability(draft), draft_q)) {
    return {status, draft, true};
  }
  const std::optional<int32_t> token =
      distribution_.DrawResidual(noise.For(rules::Purpose::kResidual), q);
  return token ? Verdict{status, *token} : Verdict{LOGITD_ROW_INVALID};
}

}  // namespace logitd::cpu
