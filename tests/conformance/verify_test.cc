#include "tests/cases/random.h"
#include "tests/conformance/suite.h"

namespace logitd::conformance {
namespace {

Batch VerifyOf(const Matrix& logits, const std::vector<Parameters>& chains) {
  return {.operation = Operation::kVerify, .logits = logits, .rows = chains};
}

// Rows of three tokens, each sure of one.
Matrix SureOf(const Ids& tokens) {
  std::vector<std::vector<float>> rows(tokens.size(), {0, 0, 0});
  for (size_t row = 0; row < rows.size(); ++row) rows[row][tokens[row]] = 100;
  return Matrix::Of(rows);
}

TEST_P(Conformance, VerifyEmitsACorrectionOrABonus) {
  const Outputs out =
      Checked(VerifyOf(SureOf({1, 2, 0, 1, 2, 0, 2, 1, 1}),
                       {{.drafts = {1, 2}}, {.drafts = {1, 0}}, {}, {.drafts = {0}}}));
  EXPECT_EQ(out.accepted, (Ids{2, 1, 0, 0}));
  EXPECT_EQ(out.tokens.all, (Ids{1, 2, 0, 1, 2, -1, 2, -1, -1, 1, -1, -1}));
}

TEST_P(Conformance, VerifyPenalisesEarlierDrafts) {
  const Outputs out =
      Checked(VerifyOf(Matrix::Repeat({2.5F, 1, 0}, 4),
                       {{.temperature = 0, .frequency_penalty = 1, .drafts = {0, 0, 0}}}));
  EXPECT_EQ(out.tokens.all, (Ids{0, 0, 1, -1}));
}

TEST_P(Conformance, VerifyCountsAPositionsFaultOnlyIfItIsReached) {
  for (const int64_t fault : {kHasNan, kEmpty, kInvalid}) {
    Batch batch = VerifyOf(SureOf({1, 1, 1, 1}), {{.drafts = {0}}, {.drafts = {1}}});
    batch.masks = {cases::MaskOf(1, {})};
    batch.mask_index = {-1, -1, -1, -1};
    for (const int64_t row : {1, 3}) {
      if (fault == kHasNan) batch.logits.Set(row, 0, kNan);
      if (fault != kHasNan) batch.mask_index[row] = fault == kEmpty ? 0 : 1;
    }
    const Outputs out = Checked(batch);
    EXPECT_EQ(out.statuses, (Ids{kOk, fault}));
    EXPECT_EQ(out.tokens.all, (Ids{1, -1, -1, -1}));
  }
}

TEST_P(Conformance, VerifyFailsAChainWithABadDraftEvenIfUnreached) {
  for (const int64_t id : {int64_t{-1}, int64_t{3}, int64_t{1} << 32}) {
    const Outputs out = Checked(VerifyOf(SureOf({1, 1, 1, 1, 1, 2, 2}),
                                         {{.drafts = {1}}, {.drafts = {0, id}}, {.drafts = {2}}}));
    EXPECT_EQ(out.statuses, (Ids{kOk, kInvalid, kOk}));
    EXPECT_EQ(out.accepted, (Ids{1, 0, 1}));
  }
}

TEST_P(Conformance, VerifyNeverAcceptsAnImpossibleDraft) {
  constexpr int64_t kChains = 64;
  Batch batch = VerifyOf(Matrix::Repeat({50, 0, -30}, 2 * kChains),
                         std::vector<Parameters>(kChains, {.top_p = 0.9F, .drafts = {0}}));
  for (int64_t chain = 0; chain < kChains; chain += 2) batch.rows[chain].drafts = {2};
  batch.masks = {cases::MaskOf(1, {1, 2})};
  EXPECT_EQ(Checked(batch).accepted, Ids(kChains, 0));
  for (const float q : {0.0F, 1e-45F, 0.5F}) {
    batch.draft_probs = Matrix::Repeat({q, 1 - 2 * q, q}, kChains);
    EXPECT_EQ(Checked(batch).accepted, Ids(kChains, 0)) << q;
  }
}

TEST_P(Conformance, VerifyDrawsFromTheTargetWhenNoResidualIsLeft) {
  Batch batch = VerifyOf(Matrix::Repeat({-kInf, 0, -kInf}, 2), {{.drafts = {0}}});
  batch.draft_probs = Matrix::Of({{0, 1, 0}});
  EXPECT_EQ(Checked(batch).tokens.all, (Ids{1, -1}));
}

// A toy model: the logits and the grammar's mask follow from the last token.
constexpr int64_t kVocabulary = 700;

void Predict(int64_t last_token, int64_t row, Batch& batch) {
  batch.logits.SetRow(row, cases::MakeRow(RowKind::kZipf, kVocabulary, last_token));
  batch.masks.push_back(cases::MakeMask(22, 0.5F, last_token));
}

TEST_P(Conformance, SpeculativeDecodingGivesTheTokensOfPlainDecoding) {
  constexpr int64_t kSteps = 120;
  constexpr int64_t kLongestDraft = 5;
  const Parameters start = {.temperature = 1.3F,
                            .top_k = 40,
                            .top_p = 0.95F,
                            .repetition_penalty = 1.3F,
                            .frequency_penalty = 0.4F,
                            .presence_penalty = 0.2F,
                            .prompt = {1, 2, 3},
                            .output = {0},
                            .seed = 5};
  Parameters plain = start;
  while (std::ssize(plain.output) < kSteps + kLongestDraft) {
    plain.offset = plain.output.size();
    Batch batch = SampleOf(Matrix::Blank(1, kVocabulary, LOGITD_BF16), plain);
    Predict(plain.output.back(), 0, batch);
    plain.output.push_back(Unchecked(batch).tokens.all[0]);
    ASSERT_GE(plain.output.back(), 0);
  }

  cases::Random random(1);
  Parameters chain = start;
  int64_t calls = 0;
  for (; std::ssize(chain.output) < kSteps; ++calls) {
    chain.offset = chain.output.size();
    const auto next = plain.output.begin() + std::ssize(chain.output);
    chain.drafts.assign(next, next + random.Between(0, kLongestDraft));
    for (int64_t& draft : chain.drafts) {
      if (random.Chance(0.2F)) draft = random.Below(kVocabulary);
    }
    const int64_t drafts = std::ssize(chain.drafts);
    Batch batch = VerifyOf(Matrix::Blank(drafts + 1, kVocabulary, LOGITD_BF16), {chain});
    Predict(chain.output.back(), 0, batch);
    for (int64_t j = 0; j < drafts; ++j) Predict(chain.drafts[j], j + 1, batch);
    const Outputs out = Checked(batch);
    ASSERT_FALSE(HasFailure());
    chain.output.insert(chain.output.end(), out.tokens.all.begin(),
                        out.tokens.all.begin() + out.accepted[0] + 1);
  }
  plain.output.resize(chain.output.size());
  EXPECT_EQ(chain.output, plain.output);
  EXPECT_LT(calls, kSteps / 2);
}

}  // namespace
}  // namespace logitd::conformance
