#include "server/app/warm_up.h"

#include <cmath>
#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/api/validate.h"

namespace logitd::app {
namespace {

constexpr int64_t kMostRows = 4;
constexpr float kRows[] = {1, 4, 2, 3, 9, 0, 0, 0};
constexpr LogitdMatrix kOneRow = {.data = kRows, .rows = 1, .columns = 4, .row_stride = 4};
constexpr int32_t kBestToken = 1;
constexpr LogitdLists kBestList = {
    .given = true, .ids = {.data = &kBestToken}, .size = 1, .max_length = 1};

// `bind` points the call at its output.
template <typename Value, typename Operation, typename Bind>
absl::Status Expect(Lane& lane, const char* name, Operation call, Bind bind,
                    const std::vector<Value>& expected) {
  std::vector<Value> output(expected.size());
  int32_t statuses[kMostRows];
  call.statuses = statuses;
  bind(call, output.data());
  absl::Status status = Validate(call, Memory::kHost);
  if (status.ok()) status = lane.Run(call);
  if (status.ok() && output == expected) return status;
  return absl::InternalError(absl::StrCat(
      "the warm-up's ", name, " failed: ",
      status.ok()
          ? absl::StrCat("got ", absl::StrJoin(output, " "), " for ", absl::StrJoin(expected, " "))
          : std::string(status.message())));
}

constexpr auto kToTokens = [](auto& call, int32_t* output) { call.tokens.data = output; };

absl::Status SampleWideRows(Lane& lane) {
  constexpr int64_t kColumns = 128256;
  std::vector<uint16_t> logits(kMostRows * kColumns);
  for (uint32_t i = 0; i < logits.size(); ++i) {
    logits[i] = 0x3F00 + ((i * 2654435761U) >> 23);  // In bf16, scattered over [0.5, 8).
  }
  const int32_t top_k[] = {0, 0, 50, 1000};
  const LogitdSampleCall call{.logits = {logits.data(), kMostRows, kColumns, kColumns, LOGITD_BF16},
                              .shaping = {.top_k = {.rows = {.data = top_k}}},
                              .seeding = {.seed = {.value = 42}, .offset = {.value = 7}}};
  return Expect<int32_t>(lane, "Sample", call, kToTokens, {102271, 16862, 10140, 102545});
}

absl::Status SampleWithEdits(Lane& lane) {
  float entropy = 0;
  const LogitdSampleCall call{.logits = kOneRow,
                              .shaping = {.top_k = {.value = 1}, .banned_token_ids = {kBestList}},
                              .details = {.entropy = {.value = 1}, .entropies = &entropy}};
  return Expect<int32_t>(lane, "Sample with a ban", call, kToTokens, {3});
}

absl::Status Filter(Lane& lane) {
  return Expect<float>(
      lane, "Filter",
      LogitdFilterCall{.logits = kOneRow, .shaping = {.top_k = {.value = 2}}, .output_stride = 4},
      [](auto& call, float* output) { call.output = output; }, {-INFINITY, 4, -INFINITY, 3});
}

absl::Status TopK(Lane& lane) {
  return Expect<int32_t>(lane, "TopK",
                         LogitdTopKCall{.scores = kOneRow, .k = {.value = 3}, .width = 3},
                         [](auto& call, int32_t* output) { call.indices = output; }, {1, 3, 2});
}

absl::Status Verify(Lane& lane) {
  int32_t accepted = 0;
  LogitdVerifyCall call{.logits = kOneRow,
                        .chains = 1,
                        .draft_ids = kBestList,
                        .shaping = {.top_k = {.value = 1}},
                        .accepted = &accepted};
  call.logits.rows = 2;
  return Expect<int32_t>(lane, "Verify", call, kToTokens, {kBestToken, 0});
}

}  // namespace

absl::Status WarmUp(Lane& lane) {
  for (const auto check : {SampleWideRows, SampleWithEdits, Filter, TopK, Verify}) {
    if (absl::Status status = check(lane); !status.ok()) return status;
  }
  return absl::OkStatus();
}

}  // namespace logitd::app
