#include <algorithm>
#include <cfloat>
#include <set>

#include "tests/conformance/suite.h"

namespace logitd::conformance {
namespace {

using cases::MakeMatrix;
using cases::MakeRow;
using cases::MaskOf;

TEST_P(Conformance, TiesAtTheTopPCutStayTogether) {
  EXPECT_EQ(Kept(LogsOf({0.3F, 0.3F, 0.3F, 0.1F}), {.top_p = 0.2F}), (Ids{0, 1, 2}));
  EXPECT_EQ(Kept(LogsOf({0.2F, 0.5F, 0.1F, 0.2F}), {.top_p = 0.6F}), (Ids{0, 1, 3}));
}

TEST_P(Conformance, TiesAtTheTopKCutStayTogether) {
  for (const int64_t rows : {1, 7, 256}) {
    const Matrix logits = Matrix::Repeat({5, 5, 5, 1}, rows, LOGITD_BF16);
    const Outputs out = Checked(SampleOf(logits, {.top_k = 2, .kept_cap = 4}));
    for (int64_t row = 0; row < rows; ++row) ASSERT_EQ(out.kept_ids.Row(row), (Ids{0, 1, 2, -1}));
  }
}

TEST_P(Conformance, BothZerosAreOneScoreAndSubnormalsAreNot) {
  EXPECT_EQ(Token({-1, -0.0F, 0.0F}, {.temperature = 0}), 1);
  EXPECT_EQ(Kept({0.0F, 1, -0.0F, -1}, {.top_k = 2}), (Ids{0, 1, 2}));
  EXPECT_EQ(Token({0, 1e-45F, -1e-45F}, {.temperature = 0}), 1);
  EXPECT_EQ(Kept({0, 3e-45F, 1e-45F}, {.top_k = 2}), (Ids{1, 2}));
}

TEST_P(Conformance, GreedyTakesTheLowestIdAmongEquals) {
  EXPECT_EQ(Token({1, 5, 5}, {.top_k = 1}), 1);
  std::vector<float> wide(70'001, 1);
  wide[70'000] = wide[40'000] = wide[9'001] = 5;
  EXPECT_EQ(Token(wide, {.temperature = 0}), 9'001);
}

TEST_P(Conformance, ZeroTemperatureAndTopKOfOneAreArgmax) {
  const Matrix logits = MakeMatrix(RowKind::kFlat, 8, 2000, LOGITD_F32, 1);
  Ids highest;
  for (int64_t row = 0; row < logits.rows; ++row) {
    const std::vector<float> values = logits.Row(row);
    highest.push_back(std::ranges::max_element(values) - values.begin());
  }
  EXPECT_EQ(Checked(SampleOf(logits, {.temperature = 0})).tokens.all, highest);
  EXPECT_EQ(Checked(SampleOf(logits, {.top_k = 1})).tokens.all, highest);
}

TEST_P(Conformance, GreedyRowsSitBesideSampledOnes) {
  Batch batch = SampleOf(Matrix::Repeat({-kInf, 1, 2}, 3));
  batch.rows[1].temperature = 0;
  EXPECT_EQ(Checked(batch).tokens.all[1], 2);
}

TEST_P(Conformance, OrdersDiffer) {
  const std::vector<float> logits = LogsOf({0.4F, 0.3F, 0.2F, 0.1F});
  EXPECT_EQ(Kept(logits, {.top_k = 2, .top_p = 0.5F}), (Ids{0}));
  EXPECT_EQ(Kept(logits, {.top_k = 2, .top_p = 0.5F, .order = LOGITD_ORDER_JOINT}), (Ids{0, 1}));
  EXPECT_EQ(Kept(logits, {.top_p = 0.5F, .min_p = 0.6F}), (Ids{0, 1}));
  EXPECT_EQ(Kept(logits, {.top_p = 0.5F, .min_p = 0.6F, .order = LOGITD_ORDER_MIN_P_FIRST}),
            (Ids{0}));
  EXPECT_EQ(Kept(logits, {.temperature = 0.25F, .top_p = 0.6F}), (Ids{0}));
  EXPECT_EQ(
      Kept(logits, {.temperature = 0.25F, .top_p = 0.6F, .order = LOGITD_ORDER_TEMPERATURE_LAST}),
      (Ids{0, 1}));
}

TEST_P(Conformance, TheHighestScoreIsAlwaysKept) {
  for (const float p : {0.0F, 1e-45F, 1e-8F}) EXPECT_EQ(Kept({0, 3, 1}, {.top_p = p}), (Ids{1}));
  EXPECT_EQ(Kept({0, 3, 1}, {.min_p = 1}), (Ids{1}));
}

TEST_P(Conformance, ADominantTokenIsAllThatFiltersLeave) {
  std::vector<float> row(50, -10);
  row[7] = 10;
  const Matrix logits = Matrix::Repeat(row, 4);
  EXPECT_EQ(Checked(SampleOf(logits, {.min_p = 0.5F})).tokens.all, Ids(4, 7));
  EXPECT_EQ(Checked(SampleOf(logits, {.top_p = 0.9F})).tokens.all, Ids(4, 7));
}

TEST_P(Conformance, HugeKKeepsOnlyAllowedTokens) {
  for (const int64_t k : {int64_t{2}, int64_t{1} << 30, (int64_t{1} << 32) + 1, INT64_MAX}) {
    EXPECT_EQ(Kept({-kInf, -5, -kInf}, {.top_k = k}), (Ids{1})) << k;
  }
  EXPECT_EQ(Kept({1, 2, 3}, {.top_k = (int64_t{1} << 32) + 1}), (Ids{0, 1, 2}));
}

TEST_P(Conformance, TokensAtInfinityShareAllProbability) {
  const Ids tokens =
      Checked(SampleOf(Matrix::Of({{FLT_MAX, kInf, 0, kInf}}), {.n = 64})).tokens.all;
  EXPECT_EQ(std::set(tokens.begin(), tokens.end()), (std::set<int64_t>{1, 3}));
}

TEST_P(Conformance, ExtremeTemperaturesDoNotOverflow) {
  EXPECT_EQ(Token({-FLT_MAX, 1e38F, FLT_MAX}, {.temperature = 1e-45F, .top_p = 0.99F}), 2);
  // The weights are e^-2, e^-1 and 1.
  EXPECT_EQ(Kept({-FLT_MAX, 0, FLT_MAX}, {.temperature = FLT_MAX, .top_p = 0.8F}), (Ids{1, 2}));
  EXPECT_EQ(Kept({-0x1p-149F, 0, 0x1p-149F}, {.temperature = 0x1p-149F, .min_p = 0.2F}),
            (Ids{1, 2}));
}

TEST_P(Conformance, ANanRowFailsAlone) {
  Batch batch = SampleOf(Matrix::Of({{0, 9}, {kNan, 9}, {9, 0}}), {.temperature = 0});
  const Outputs out = Checked(batch);
  EXPECT_EQ(out.statuses, (Ids{kOk, kHasNan, kOk}));
  EXPECT_EQ(out.tokens.all, (Ids{1, -1, 0}));
  batch.failed_token = 50'256;
  EXPECT_EQ(Checked(batch).tokens.all, (Ids{1, 50'256, 0}));
}

TEST_P(Conformance, OppositeInfinitiesNeitherMakeNorHideANan) {
  constexpr int64_t kColumns = 10'000;
  std::vector<std::vector<float>> rows(4, std::vector<float>(kColumns));
  for (std::vector<float>& row : rows) {
    row[3'000] = -kInf;
    row[5'048] = kInf;
  }
  rows[1][10] = rows[2][5'049] = rows[3][9'000] = kNan;
  const Outputs outputs = Checked(SampleOf(Matrix::Of(rows)));
  EXPECT_EQ(outputs.statuses, (Ids{kOk, kHasNan, kHasNan, kHasNan}));
  EXPECT_EQ(outputs.tokens.all[0], 5'048);
}

TEST_P(Conformance, NanCountsAnywhereButOnlyWhereAllowed) {
  for (const LogitdDtype dtype : cases::kDtypes) {
    for (const int64_t column : {0, 4'097, 9'000}) {
      std::vector<float> row = MakeRow(RowKind::kZipf, 9'001, 2);
      row[column] = column == 0 ? kNan : -kNan;
      Batch batch = OnEveryPath(row, dtype);
      EXPECT_EQ(Checked(batch).statuses, AllPaths(kHasNan));
      batch.masks = {MaskOf(282, {5, 8'999})};
      EXPECT_EQ(Checked(batch).statuses, AllPaths(kOk));
      batch.masks = {};
      batch.banned = {column};
      EXPECT_EQ(Checked(batch).statuses, AllPaths(kOk));
      batch.banned = {};
      batch.bias = {{column, -kInf}};
      EXPECT_EQ(Checked(batch).statuses, AllPaths(kOk));
    }
  }
}

TEST_P(Conformance, NothingAllowedIsEmpty) {
  const Batch plain = OnEveryPath(std::vector<float>(10, 1));
  std::vector<Batch> batches(5, plain);
  batches[0].masks = {MaskOf(1, {7})};
  batches[0].banned = {7};
  batches[1].allowed = Ids{};
  batches[2].masks = {MaskOf(1, {10, 31})};
  batches[3].allowed = {1, 2};
  for (Parameters& row : batches[3].rows) row.allowed = {3, 4};
  batches[4] = OnEveryPath(std::vector<float>(10, -kInf));
  for (const Batch& batch : batches) {
    const Outputs out = Checked(batch);
    EXPECT_EQ(out.statuses, AllPaths(kEmpty));
    EXPECT_EQ(out.tokens.all, AllPaths(-1));
  }
}

TEST_P(Conformance, AnEmptyAllowListIsNotAnAbsentOne) {
  Batch batch = SampleOf(Matrix::Repeat({0, 1}, 2));
  batch.rows[1].allowed = Ids{};
  EXPECT_EQ(Checked(batch).statuses, (Ids{kOk, kEmpty}));
}

TEST_P(Conformance, TheOnlyAllowedTokenWinsWhateverItsNoise) {
  std::vector<float> row(262'144, 30);
  row[200'003] = -FLT_MAX;
  Batch batch = OnEveryPath(row);
  batch.masks = {MaskOf(8192, {200'003})};
  for (Parameters& parameters : batch.rows) parameters.n = 16;
  for (const uint64_t bits : {uint64_t{0}, ~uint64_t{0}}) {
    batch.seed = batch.offset = batch.stream = bits;
    const Ids tokens = Unchecked(batch).tokens.all;
    EXPECT_EQ(tokens, Ids(tokens.size(), 200'003));
  }
}

TEST_P(Conformance, TokensPastANarrowMaskAreForbidden) {
  std::vector<float> row(151'936, 0);
  row[151'757] = 100;
  row[151'679] = 50;
  Batch batch = OnEveryPath(row, LOGITD_BF16);
  batch.masks = {std::vector<int32_t>(4'740, -1)};
  EXPECT_EQ(Unchecked(batch).tokens.all, AllPaths(151'679));
}

TEST_P(Conformance, EveryBitOfAMaskWordIsOneToken) {
  Batch batch = SampleOf(Matrix::Repeat(std::vector<float>(96, 0), 96));
  Ids tokens;
  for (int64_t id = 0; id < 96; ++id) {
    batch.masks.push_back(MaskOf(3, {id}));
    tokens.push_back(id);
  }
  ASSERT_EQ(batch.masks[31][0], INT32_MIN);
  EXPECT_EQ(Checked(batch).tokens.all, tokens);
}

TEST_P(Conformance, MasksApplyToTheRowsThatNameThem) {
  Batch batch = SampleOf(Matrix::Repeat({0, 1, 2}, 4), {.temperature = 0});
  batch.masks = {MaskOf(1, {1}), MaskOf(1, {0})};
  batch.mask_index = {-1, 1, -1, 0};
  EXPECT_EQ(Checked(batch).tokens.all, (Ids{2, 0, 2, 1}));
  batch.mask_index = {-2, 1, 2, 0};
  EXPECT_EQ(Checked(batch).statuses, (Ids{kInvalid, kOk, kInvalid, kOk}));
}

TEST_P(Conformance, PaddingIsNeverChosenOrCounted) {
  Batch batch = OnEveryPath({0, 40, kInf, kNan, 1000});
  batch.vocab_size = 2;
  EXPECT_EQ(Checked(batch).tokens.all, AllPaths(1));
}

TEST_P(Conformance, MisalignedRowsAreReadToBothEnds) {
  for (const LogitdDtype dtype : cases::kDtypes) {
    for (const int64_t peak : {0, 50'256}) {
      const Matrix logits = Matrix::Blank(3, 50'257, dtype, 0, 1);
      std::vector<float> row(50'257, 0);
      row[peak] = 60;
      for (int64_t i = 0; i < 3; ++i) logits.SetRow(i, row);
      for (const Parameters& path : EveryPath()) {
        EXPECT_EQ(Unchecked(SampleOf(logits, path)).tokens.all, Ids(3, peak));
      }
    }
  }
}

TEST_P(Conformance, PenaltiesFollowTheSignAndTheCounts) {
  EXPECT_EQ(Token({-1, -1.5F}, {.temperature = 0, .repetition_penalty = 2, .output = {0}}), 1);
  EXPECT_EQ(Token({2, 1.5F}, {.temperature = 0, .repetition_penalty = 2, .prompt = {0}}), 1);
  // Once for each distinct token: 8 / 2 still leads.
  EXPECT_EQ(Token({8, 3}, {.top_k = 1, .repetition_penalty = 2, .prompt = {0}, .output = {0, 0}}),
            0);
  EXPECT_EQ(Token({2.5F, 0}, {.top_k = 1, .frequency_penalty = 1, .output = {0, 0}}), 0);
  EXPECT_EQ(Token({2.5F, 0}, {.top_k = 1, .frequency_penalty = 1, .output = {0, 0, 0}}), 1);
  EXPECT_EQ(Token({1, 0}, {.top_k = 1, .presence_penalty = 2, .prompt = {0}}), 0);
  EXPECT_EQ(Token({1, 0}, {.top_k = 1, .presence_penalty = 2, .output = {0}}), 1);
}

TEST_P(Conformance, BiasesAddAndComeBeforePenalties) {
  Batch batch = SampleOf(Matrix::Repeat({0, 3}, 3), {.temperature = 0});
  batch.bias = {{0, 2}};
  batch.rows[1].bias = batch.rows[2].bias = {{0, 2}};
  batch.rows[2].repetition_penalty = 2;
  batch.rows[2].prompt = {0};
  EXPECT_EQ(Checked(batch).tokens.all, (Ids{1, 0, 1}));
}

TEST_P(Conformance, EditedScoresSaturate) {
  EXPECT_EQ(Token({FLT_MAX, kInf}, {.temperature = 0, .bias = {{0, FLT_MAX}}}), 1);
  EXPECT_EQ(Token({-kInf, -FLT_MAX}, {.bias = {{1, -FLT_MAX}}}), 1);
  EXPECT_EQ(Token({-kInf, -9}, {.repetition_penalty = FLT_MAX, .output = {1}}), 1);
  EXPECT_EQ(Token({0, kInf}, {.frequency_penalty = FLT_MAX, .output = {1, 1}}), 1);
}

TEST_P(Conformance, EveryLayoutOfABatchGivesTheSameResult) {
  Batch batch = SampleOf(MakeMatrix(RowKind::kZipf, 5, 300, LOGITD_F32, 3),
                         {.top_k = 40, .repetition_penalty = 1.5F, .frequency_penalty = 0.5F});
  for (int64_t i = 0; i < 5; ++i) {
    batch.rows[i].prompt = {i, 2 * i, 7};
    batch.rows[i].output = Ids(i, 1 + i);
    batch.rows[i].logprobs = 20;
    batch.rows[i].logprob_mode = LOGITD_LOGPROBS_PROCESSED;
  }
  const Outputs plain = Checked(batch);
  for (batch.layout = 1; batch.layout < 30; ++batch.layout) {
    ASSERT_EQ(cases::Difference(batch, plain, Unchecked(batch)), "");
  }
}

}  // namespace
}  // namespace logitd::conformance
