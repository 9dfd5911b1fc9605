// The conformance suite is worth only what the oracle rejects. These tests spoil right results.
#include "tests/reference/check.h"

#include <gtest/gtest.h>

#include <cmath>

#include "tests/cases/rows.h"
#include "tests/cases/run.h"

namespace logitd::reference {
namespace {

using cases::Batch;
using cases::kInf;
using cases::Matrix;
using cases::Operation;
using cases::Outputs;
using cases::Parameters;

int64_t Spoiled(int64_t value) { return value + 1; }
float Spoiled(float value) {
  return std::isfinite(value) ? value + 3e-5F * std::fmax(1.0F, std::fabs(value)) : -50;
}

void ExpectEveryElementToMatter(const Batch& batch) {
  const Outputs right = cases::RunOnCpu(batch);
  ASSERT_EQ(Violation(batch, right), "");
  Outputs out = cases::RunOnCpu(batch);
  const auto spoil_each = [&](const char* name, auto&& values) {
    for (auto& value : values) {
      const auto original = std::exchange(value, Spoiled(value));
      EXPECT_NE(Violation(batch, out), "") << name << " " << &value - values.data();
      EXPECT_NE(cases::Difference(batch, right, out), "") << name;
      value = original;
    }
  };
  spoil_each("statuses", out.statuses);
  spoil_each("tokens", out.tokens.all);
  spoil_each("accepted", out.accepted);
  spoil_each("token_logprobs", out.token_logprobs.all);
  spoil_each("ranks", out.ranks.all);
  spoil_each("top_ids", out.top_ids.all);
  spoil_each("top_logprobs", out.top_logprobs.all);
  spoil_each("named_logprobs", out.named_logprobs.all);
  spoil_each("entropies", out.entropies.all);
  spoil_each("kept_sizes", out.kept_sizes.all);
  spoil_each("kept_ids", out.kept_ids.all);
  spoil_each("indices", out.indices.all);
  spoil_each("values", out.values.all);
  spoil_each("filtered", std::span(reinterpret_cast<float*>(out.filtered.data),
                                   out.filtered.rows * out.filtered.columns));
}

Batch Example(Operation operation, const Parameters& parameters) {
  Batch batch = cases::BatchOf(
      operation, cases::MakeMatrix(cases::RowKind::kFlat, 12, 20, LOGITD_F32, 1), parameters);
  for (int64_t row = 0; row < 12; ++row) batch.rows[row].logprob_mode = row % 3;
  batch.rows[1].temperature = 0;
  batch.rows[2] = {.top_k = 2};
  batch.logits.Set(11, 4, cases::kNan);
  return batch;
}

const Parameters kDetailed = {
    .top_k = 9, .top_p = 0.8F, .logprobs = 8, .named = {0, 7}, .entropy = 1, .kept_cap = 8};

TEST(Oracle, RejectsAnyChangeToSample) {
  Batch batch = Example(Operation::kSample, kDetailed);
  batch.rows[0].n = 3;
  ExpectEveryElementToMatter(batch);
  ExpectEveryElementToMatter(Example(Operation::kSample, {.top_p = 0.9F}));
}

TEST(Oracle, RejectsAnyChangeToFilter) {
  Batch batch = Example(Operation::kFilter, {.min_p = 0.2F});
  ExpectEveryElementToMatter(batch);
  batch.values = LOGITD_VALUES_PROCESSED;
  ExpectEveryElementToMatter(batch);
}

TEST(Oracle, RejectsAnyChangeToTopK) {
  Batch batch = Example(Operation::kTopK, {.top_k = 7, .threshold = 0.5F});
  batch.with_values = true;
  ExpectEveryElementToMatter(batch);
  batch.sorted = false;
  ExpectEveryElementToMatter(batch);
}

TEST(Oracle, RejectsAnyChangeToVerify) {
  for (const Parameters& parameters : {kDetailed, Parameters{}}) {
    Batch batch = Example(Operation::kVerify, parameters);
    batch.rows.resize(4);
    for (Parameters& chain : batch.rows) chain.drafts = {3, 5};
    batch.bias = {{3, 3}};
    ExpectEveryElementToMatter(batch);
    batch.draft_probs = Matrix::Repeat(std::vector(20, 0.05F), 8);
    ExpectEveryElementToMatter(batch);
  }
}

// Token 1 has a probability of exactly 1/2 above it, and half the highest probability.
TEST(Oracle, ToleratesACutOnlyNextToItsThreshold) {
  const Matrix logits = Matrix::Of({{std::log(2.0F), 0, 0}});
  const auto admits = [&](const Parameters& parameters, float second) {
    const Matrix filtered = Matrix::Of({{std::log(2.0F), second, second}});
    return Violation(cases::BatchOf(Operation::kFilter, logits, parameters),
                     {.statuses = {LOGITD_ROW_OK}, .filtered = filtered})
        .empty();
  };
  EXPECT_TRUE(admits({.top_p = 0.5F + 4e-7F}, -kInf));
  EXPECT_FALSE(admits({.top_p = 0.5F + 6e-7F}, -kInf));
  EXPECT_TRUE(admits({.top_p = 0.5F - 4e-7F}, 0));
  EXPECT_FALSE(admits({.top_p = 0.5F - 6e-7F}, 0));
  EXPECT_TRUE(admits({.min_p = 0.5F - 4e-6F}, -kInf));
  EXPECT_FALSE(admits({.min_p = 0.5F - 6e-6F}, -kInf));
  EXPECT_TRUE(admits({.min_p = 0.5F + 4e-6F}, 0));
  EXPECT_FALSE(admits({.min_p = 0.5F + 6e-6F}, 0));
}

}  // namespace
}  // namespace logitd::reference
