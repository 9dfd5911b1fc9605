#include "tests/bench/inputs/modes.h"

#include "tests/cases/random.h"
#include "tests/cases/rows.h"

namespace logitd::bench {
namespace {

using cases::Batch;
using cases::Operation;
using cases::Parameters;
using Extra = Mode::Extra;

// Modes() begins with these plain ways to sample, which "mixed" takes in turn.
constexpr int64_t kPlainModes = 6;

// Half of the history is the prompt.
void AddHistory(int64_t length, const Pool& pool, cases::Random& random, Parameters& row) {
  row.repetition_penalty = 1.1F;
  row.frequency_penalty = 0.1F;
  row.presence_penalty = 0.1F;
  const auto start = pool.text.begin() + random.Below(kLongestHistory);
  row.prompt.assign(start, start + length / 2);
  row.output.assign(start + length / 2, start + length);
}

// Chains accept their drafts as far as the likeliest token takes them, but in every other one the
// last draft is an unlikely token.
void MakeChains(const Pool& pool, int64_t first_row, Batch& batch) {
  batch.rows.resize(batch.logits.rows / kChainRows);
  for (int64_t chain = 0; chain < std::ssize(batch.rows); ++chain) {
    const auto peaks = pool.peaks.begin() + (first_row + chain * kChainRows) % kPoolRows;
    cases::Ids& drafts = batch.rows[chain].drafts;
    drafts.assign(peaks, peaks + kChainRows - 1);
    if (chain % 2 == 1) drafts.back() = batch.logits.columns / 2;
  }
}

}  // namespace

const std::vector<Mode>& Modes() {
  constexpr Operation kSample = Operation::kSample;
  static const Parameters k_p = {.top_k = 50, .top_p = 0.9F};
  static const std::vector<Mode> modes = {
      {"greedy", kSample, {.temperature = 0}},
      {"temperature", kSample, {}},
      {"k_p", kSample, k_p},
      {"p", kSample, {.top_p = 0.9F}},
      {"min_p", kSample, {.min_p = 0.05F}},
      {"k1000", kSample, {.top_k = 1000}},
      {"mixed", kSample, {}, Extra::kMixed},
      {"logprobs", kSample, {.top_k = 50, .top_p = 0.9F, .logprobs = 20}},
      {"entropy", kSample, {.logprobs = 0, .entropy = 1}},
      {"kept_set", kSample, {.top_k = 50, .top_p = 0.9F, .kept_cap = 256}},
      {"n8", kSample, {.top_k = 50, .top_p = 0.9F, .n = 8}},
      {"bias", kSample, k_p, Extra::kBias},
      {"history", kSample, k_p, Extra::kHistory},
      {"filter", Operation::kFilter, k_p},
      {"filter_p", Operation::kFilter, {.top_p = 0.9F}},
      {"filter_mask", Operation::kFilter, {}, Extra::kMask},
      {"top_k", Operation::kTopK, {.top_k = 2048}},
      {"top_k_unsorted", Operation::kTopK, {.top_k = 2048}, Extra::kUnsorted},
      {"verify", Operation::kVerify, k_p},
      {"verify_probs", Operation::kVerify, k_p, Extra::kDraftProbs}};
  return modes;
}

Batch MakeBatch(const Mode& mode, const Pool& pool, const Inputs& inputs, int64_t first_row,
                int64_t rows) {
  const int64_t vocabulary = inputs.logits.columns;
  Batch batch = BatchOf(mode.operation, inputs.logits.Slice(first_row, rows), mode.parameters);
  batch.seed = 1;
  batch.offset = first_row;
  batch.sorted = mode.extra != Extra::kUnsorted;
  for (int64_t i = 0; i < rows; ++i) {
    const int64_t place = first_row + i;
    cases::Random random(place);
    Parameters& row = batch.rows[i];
    if (mode.extra == Extra::kMixed) {
      row = Modes()[place % kPlainModes].parameters;
      if (place % 5 < 2) AddHistory(512, pool, random, row);
    }
    if (mode.extra == Extra::kHistory) AddHistory(kLongestHistory, pool, random, row);
    if (mode.extra == Extra::kBias) {
      for (int64_t id = place % 7; id < vocabulary; id += vocabulary / 32 + 1) {
        row.bias.emplace_back(id, random.Uniform(-5, 5));
      }
    }
    if (!pool.masks.empty()) {
      batch.masks.push_back(pool.masks[place % kPoolRows]);
    } else if (mode.extra == Extra::kMask || mode.extra == Extra::kMixed) {
      const bool masked = mode.extra == Extra::kMask || place % 7 < 2;
      batch.mask_index.push_back(masked ? std::ssize(batch.masks) : -1);
      if (masked) batch.masks.push_back(cases::MakeMask((vocabulary + 31) / 32, 0.5F, place));
    }
  }
  if (mode.operation == Operation::kVerify) MakeChains(pool, first_row, batch);
  if (mode.extra == Extra::kDraftProbs) {
    batch.draft_probs =
        inputs.draft_probs.Slice(first_row - first_row / kChainRows, rows - rows / kChainRows);
  }
  return batch;
}

}  // namespace logitd::bench
