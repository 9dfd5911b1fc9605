#include "tests/bench/cpu/modes.h"

#include <algorithm>
#include <map>

#include "tests/cases/random.h"
#include "tests/cases/rows.h"

namespace logitd::bench {
namespace {

using cases::Batch;
using cases::BatchOf;
using cases::Operation;
using cases::Parameters;

const std::map<std::string_view, Parameters> kSampling = {
    {"greedy", {.temperature = 0}},        {"temperature", {}},
    {"k+p", {.top_k = 50, .top_p = 0.9F}}, {"p", {.top_p = 0.9F}},
    {"min_p", {.min_p = 0.05F}},           {"k1000", {.top_k = 1000}}};

void Penalise(Parameters& row, int64_t history, int64_t vocabulary, cases::Random& random) {
  row.repetition_penalty = 1.1F;
  row.frequency_penalty = 0.1F;
  while (std::ssize(row.output) < history) row.output.push_back(random.AnySize(vocabulary) - 1);
}

Batch Mixed(const cases::Matrix& logits) {
  Batch batch = BatchOf(Operation::kSample, logits);
  batch.masks = {cases::MakeMask((logits.columns + 31) / 32, 0.5F, 1)};
  cases::Random random(1);
  for (int64_t row = 0; row < logits.rows; ++row) {
    batch.rows[row] = std::next(kSampling.begin(), row % std::ssize(kSampling))->second;
    batch.mask_index.push_back(random.Chance(0.25F) ? 0 : -1);
    if (random.Chance(0.5F)) Penalise(batch.rows[row], 500, logits.columns, random);
  }
  return batch;
}

// Chains of three drafts. Each is its row's greedy token, with a q low enough to be accepted often.
Batch Chains(const cases::Matrix& logits, bool with_q) {
  constexpr int64_t kDrafts = 3;
  const int64_t chains = logits.rows / (kDrafts + 1);
  Batch batch = BatchOf(Operation::kVerify, logits.Slice(0, chains * (kDrafts + 1)));
  batch.rows.assign(chains, kSampling.at("k+p"));
  for (int64_t row = 0; row < batch.logits.rows; ++row) {
    if (row % (kDrafts + 1) == kDrafts) continue;
    const std::vector<float> scores = logits.Row(row);
    batch.rows[row / (kDrafts + 1)].drafts.push_back(std::ranges::max_element(scores) -
                                                     scores.begin());
  }
  if (!with_q) return batch;
  batch.draft_probs = cases::Matrix::Blank(chains * kDrafts, logits.columns, LOGITD_F32);
  for (int64_t row = 0; row < chains * kDrafts; ++row) {
    batch.draft_probs->SetRow(
        row, std::vector(logits.columns, 0.7F / static_cast<float>(logits.columns)));
    batch.draft_probs->Set(row, batch.rows[row / kDrafts].drafts[row % kDrafts], 0.3F);
  }
  return batch;
}

}  // namespace

std::optional<Batch> BatchFor(std::string_view mode, const cases::Matrix& logits) {
  if (kSampling.contains(mode)) return BatchOf(Operation::kSample, logits, kSampling.at(mode));
  if (mode == "mixed") return Mixed(logits);
  if (mode == "history") {
    Batch batch = BatchOf(Operation::kSample, logits, kSampling.at("k+p"));
    cases::Random random(1);
    for (Parameters& row : batch.rows) Penalise(row, 30000, logits.columns, random);
    return batch;
  }
  if (mode == "logprobs") return BatchOf(Operation::kSample, logits, {.logprobs = 20});
  if (mode == "filter") return BatchOf(Operation::kFilter, logits, kSampling.at("k+p"));
  if (mode == "filter_p") return BatchOf(Operation::kFilter, logits, kSampling.at("p"));
  if (mode == "top_k" || mode == "top_k_unsorted") {
    Batch batch = BatchOf(Operation::kTopK, logits, {.top_k = 2048});
    batch.sorted = mode == "top_k";
    return batch;
  }
  if (mode == "verify" || mode == "verify_q") return Chains(logits, mode == "verify_q");
  return std::nullopt;
}

}  // namespace logitd::bench
