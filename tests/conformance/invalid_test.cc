#include "kernels/api/validate.h"
#include "tests/cases/packed.h"
#include "tests/conformance/suite.h"

namespace logitd::conformance {
namespace {

TEST_P(Conformance, ARowWithAnInvalidValueFailsAlone) {
  std::vector<Parameters> faults = {{.temperature = -1},
                                    {.temperature = kInf},
                                    {.top_k = -2},
                                    {.top_p = 1.5F},
                                    {.top_p = -0.5F},
                                    {.min_p = 1.5F},
                                    {.min_p = -0.5F},
                                    {.order = 4},
                                    {.repetition_penalty = 0},
                                    {.repetition_penalty = kInf},
                                    {.frequency_penalty = -kInf},
                                    {.presence_penalty = kInf},
                                    {.bias = {{1, kInf}}},
                                    {.bias = {{1, kNan}}},
                                    {.bias = {{1, 1}, {2, 1}, {1, 1}}},
                                    {.n = 0},
                                    {.n = 1025},
                                    {.logprobs = -2},
                                    {.logprobs = 1025},
                                    {.logprobs = 0, .logprob_mode = 3}};
  for (const int64_t id : {int64_t{-1}, int64_t{3}, int64_t{1} << 32}) {
    faults.insert(faults.end(), {{.allowed = Ids{1, id}},
                                 {.banned = {id}},
                                 {.bias = {{id, 1}}},
                                 {.prompt = {id}},
                                 {.output = {0, id}},
                                 {.named = {id}}});
  }
  for (size_t i = 0; i < faults.size(); ++i) {
    // INVALID wins over the NaN, and column 3 is padding.
    Batch batch = SampleOf(Matrix::Of({{0, 50, 0, 0}, {0, 50, kNan, 0}, {50, 0, 0, 0}}));
    batch.vocab_size = 3;
    batch.rows[1] = faults[i];
    const Outputs out = Checked(batch);
    EXPECT_EQ(out.statuses, (Ids{kOk, kInvalid, kOk})) << "fault " << i;
    EXPECT_EQ(out.tokens.all, (Ids{1, -1, 0})) << "fault " << i;
  }
}

TEST_P(Conformance, ANanParameterFailsItsRowOrItsRequest) {
  const std::pair<float Parameters::*, LogitdReal LogitdShaping::*> fields[] = {
      {&Parameters::temperature, &LogitdShaping::temperature},
      {&Parameters::top_p, &LogitdShaping::top_p},
      {&Parameters::min_p, &LogitdShaping::min_p},
      {&Parameters::repetition_penalty, &LogitdShaping::repetition_penalty},
      {&Parameters::frequency_penalty, &LogitdShaping::frequency_penalty},
      {&Parameters::presence_penalty, &LogitdShaping::presence_penalty}};
  for (const auto& [own, shared] : fields) {
    Batch batch = SampleOf(Matrix::Repeat({0, 1}, 3));
    cases::Arena arena;
    auto call = std::get<LogitdSampleCall>(cases::Pack(batch, arena));
    (call.shaping.*shared).value = kNan;
    EXPECT_EQ(Validate(call, Memory::kHost).code(), absl::StatusCode::kInvalidArgument);
    batch.rows[1].*own = kNan;
    EXPECT_EQ(Checked(batch).statuses, (Ids{kOk, kInvalid, kOk}));
  }
}

TEST_P(Conformance, AListOutsideItsArrayFailsItsRow) {
  const Batch batch = SampleOf(Matrix::Repeat({0, 1, 2}, 7), {.temperature = 0});
  const Ids ids = {2, 1, 2, 2};
  const Ids starts = {0, 0, 0, 3, -1, INT64_MAX, 0};
  const Ids lengths = {1, -1, 3, 2, 1, 2, 2};
  cases::Arena arena;
  auto call = std::get<LogitdSampleCall>(cases::Pack(batch, arena));
  call.shaping.banned_token_ids[1] = {.given = true,
                                      .ids = {ids.data(), true},
                                      .size = 4,
                                      .max_length = 2,
                                      .starts = {starts.data(), true},
                                      .lengths = {lengths.data(), true}};
  Execute(call);
  const Outputs out = cases::Unpack(call, arena);
  EXPECT_EQ(out.statuses, (Ids{kOk, kInvalid, kInvalid, kInvalid, kInvalid, kInvalid, kOk}));
  EXPECT_EQ(out.tokens.all, (Ids{1, -1, -1, -1, -1, -1, 0}));
}

}  // namespace
}  // namespace logitd::conformance
