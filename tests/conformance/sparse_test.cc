// Rows that allow few tokens, which a back end may turn into a list, and masks on either side of
// where it stops doing so. Also rows that mislead a back end which reads only a few of their
// tokens.
#include <algorithm>
#include <cmath>
#include <set>
#include <vector>

#include "kernels/rules/noise.h"
#include "tests/cases/random.h"
#include "tests/cases/random_batch.h"
#include "tests/conformance/suite.h"

namespace logitd::conformance {
namespace {

int64_t WordsFor(int64_t columns) { return (columns + 31) / 32; }

// About `count` tokens, in runs of consecutive ones.
Ids RunsOfTokens(int64_t columns, int64_t count, int64_t run, cases::Random& random) {
  Ids tokens;
  while (std::ssize(tokens) < count) {
    const int64_t first = random.Chance(0.02F) ? columns - run : random.Below(columns);
    for (int64_t i = 0; i < run; ++i)
      tokens.push_back(std::clamp<int64_t>(first + i, 0, columns - 1));
  }
  return tokens;
}

TEST_P(Conformance, RandomBatchesUnderSparseMasks) {
  for (uint64_t seed = 0; seed < 240 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    cases::Random random(seed);
    const Operation operation =
        random.OneOf({Operation::kSample, Operation::kFilter, Operation::kVerify});
    Batch batch = cases::RandomBatch(operation, 4, random.Between(200, 20'000), seed);
    const int64_t columns = batch.Vocabulary();
    // Tokens with a bias, a penalty or a draft are allowed, or those would seldom count.
    Ids tokens = RunsOfTokens(columns, random.AnySize(columns / 16 + 100),
                              random.OneOf<int64_t>({1, 1, 3, 70}), random);
    for (const Parameters& row : batch.rows) {
      for (const Ids* ids : {&row.prompt, &row.output, &row.drafts}) {
        tokens.insert(tokens.end(), ids->begin(), ids->begin() + std::min<size_t>(ids->size(), 8));
      }
      if (!row.bias.empty()) tokens.push_back(row.bias[0].first);
    }
    std::erase_if(tokens, [&](int64_t id) { return id < 0 || id >= columns; });
    batch.mask_index.clear();
    batch.masks.clear();
    if (random.Chance(0.7F)) {
      batch.masks = {cases::MaskOf(WordsFor(columns), tokens)};
    } else {
      batch.allowed = tokens;
    }
    CheckedEverywhere(batch);
  }
}

TEST_P(Conformance, AMaskGivesTheTokensOfMinusInfinityAtEveryDensity) {
  constexpr int64_t kColumns = 30'011;
  for (int64_t count = 1; count < kColumns / 8; count += count / 2 + 1) {
    SCOPED_TRACE(count);
    cases::Random random(count);
    const Ids tokens = RunsOfTokens(kColumns, count, random.OneOf<int64_t>({1, 1, 40}), random);
    Batch batch = cases::EveryFilter(random.OneOf({RowKind::kFlat, RowKind::kZipf}), kColumns);
    for (Parameters& row : batch.rows) row.n = random.OneOf({1, 1, 8});
    batch.masks = {cases::MaskOf(WordsFor(kColumns), tokens)};
    const Outputs masked = Checked(batch);

    std::vector<float> blanked(kColumns, -kInf);
    for (const int64_t token : tokens) blanked[token] = batch.logits.At(0, token);
    batch.logits = Matrix::Repeat(blanked, batch.logits.rows, batch.logits.dtype);
    batch.masks.clear();
    EXPECT_EQ(Unchecked(batch).tokens.all, masked.tokens.all);
  }
}

TEST_P(Conformance, AWideMaskKeepsExactlyItsTokensHoweverManyAWordHas) {
  for (int64_t most = 1; most <= 6; ++most) {
    SCOPED_TRACE(most);
    cases::Random random(most);
    const int64_t columns = 150'000 + random.Below(64);
    Ids tokens = {columns - 1};
    for (int64_t first = 0; first + 32 <= columns; first += 32 * random.Between(1, 9)) {
      for (int64_t i = random.Between(1, most); i > 0; --i) {
        tokens.push_back(first +
                         random.OneOf<int64_t>({0, 31, random.Below(32), random.Below(32)}));
      }
    }
    Batch batch = cases::BatchOf(Operation::kFilter, Matrix::Of({std::vector<float>(columns)}));
    batch.masks = {cases::MaskOf(WordsFor(columns), tokens)};
    const std::set<int64_t> distinct(tokens.begin(), tokens.end());
    EXPECT_EQ(Survivors(Unchecked(batch).filtered, 0), Ids(distinct.begin(), distinct.end()));
  }
}

// One token is likely, and top-p only just keeps all the others, which tie.
TEST_P(Conformance, TopPDrawsFromATailThatItBarelyKeeps) {
  constexpr int64_t kColumns = 4'000;
  constexpr float kTopP = 0.98F;
  for (const int64_t step : {1, 40}) {
    Ids tokens;
    for (int64_t id = 0; id < kColumns; id += step) tokens.push_back(id);
    const float share = 1.001F * (1 - kTopP) / kTopP / static_cast<float>(tokens.size() - 1);
    std::vector<float> row(kColumns, 2 * std::log(share));
    row[0] = 0;
    Batch batch = SampleOf(Matrix::Repeat(row, 500), {.temperature = 2, .top_p = kTopP});
    batch.masks = {cases::MaskOf(WordsFor(kColumns), tokens)};
    EXPECT_GT(std::ranges::max(Checked(batch).tokens.all), 0);
  }
}

TEST_P(Conformance, EveryKeyOfASparseRowTiesButForRounding) {
  constexpr int32_t kColumns = 40'000;
  const rules::Noise noise({.seed = 5, .offset = 0, .stream = 0});
  std::vector<float> logits(kColumns);
  for (int32_t id = 0; id < kColumns; ++id) logits[id] = static_cast<float>(-noise.Gumbel(id));
  for (const float density : {0.001F, 0.02F}) {
    Batch batch = SampleOf(Matrix::Of({logits}), {.seed = 5});
    batch.masks = {cases::MakeMask(WordsFor(kColumns), density, 1)};
    CheckedEverywhere(batch);
  }
}

TEST_P(Conformance, OnlyAllowedTokensCanFailARowOfAnyDensity) {
  constexpr int64_t kColumns = 5'003;
  for (const LogitdDtype dtype : cases::kDtypes) {
    for (const int64_t step : {2, 100}) {
      Ids allowed;
      for (int64_t id = kColumns - 1; id >= 0; id -= step) allowed.push_back(id);
      std::vector<std::vector<float>> rows(6, std::vector(kColumns, kNan));
      for (const int64_t id : allowed) {
        for (std::vector<float>& row : rows) row[id] = &row == &rows[0] ? -kInf : 1;
      }
      rows[1][allowed.front()] = kNan;
      rows[2][allowed.back()] = kNan;
      rows[3][allowed.back()] = -kNan;
      rows[4][allowed.back()] = kInf;
      for (const Operation operation : {Operation::kSample, Operation::kFilter}) {
        Batch batch = cases::BatchOf(operation, Matrix::Of(rows, dtype));
        batch.masks = {cases::MaskOf(WordsFor(kColumns), allowed)};
        batch.in_place = operation == Operation::kFilter;
        EXPECT_EQ(Checked(batch).statuses, (Ids{kEmpty, kHasNan, kHasNan, kHasNan, kOk, kOk}));
      }
    }
  }
}

// A back end may guess the cut from evenly spaced tokens. Here those are far below or above the
// rest.
TEST_P(Conformance, TopPCutSurvivesAMisleadingSample) {
  constexpr int64_t kColumns = 16'384;
  for (const float shift : {-3.0F, 3.0F}) {
    std::vector<float> row = cases::MakeRow(RowKind::kFlat, kColumns, 3);
    for (int64_t id = 0; id < kColumns; id += 16) row[id] += shift;
    for (const float top_p : {0.6F, 0.9F, 0.99F}) {
      CheckedEverywhere(cases::BatchOf(Operation::kFilter, Matrix::Of({row}), {.top_p = top_p}));
    }
  }
}

}  // namespace
}  // namespace logitd::conformance
