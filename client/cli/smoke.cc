#include "client/cli/smoke.h"

#include <cstdint>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cli/print.h"
#include "google/protobuf/text_format.h"
#include "google/protobuf/util/field_comparator.h"
#include "google/protobuf/util/message_differencer.h"

namespace logitd::cli {
namespace {

using google::protobuf::TextFormat;

// A StreamRequest and the fields of the reply that are checked, in protobuf's text format.
struct Check {
  const char* name;
  const char* request;
  const char* reply;
};

// None is a lone plain row, which a server with a GPU would sample on the CPU.
constexpr Check kChecks[] = {
    {"greedy takes the lowest ID among equals",
     R"(sample { logits { shape: [2, 3] floats { values: [1, 5, 5, 5, 5, 1] } }
                 shaping { temperature { value: 0 } } })",
     "token_ids: [1, 0]"},
    {"seeded draws",
     R"(sample { logits { shape: [2, 8]
                          floats { values: [0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 3, 2, 1, 0] } }
                 seeding { seed { value: 42 } offset { value: 7 } } n { value: 6 } })",
     "token_ids: [4, 0, 4, 6, 0, 1, 4, 4, 1, 4, 4, 4]"},
    {"top-k, top-p and the kept set",
     R"(sample { logits { shape: [2, 4] floats { values: [3, 2, 1, 0, 3, 2, 1, 0] } }
                 shaping { top_k { value: 3 } top_p { rows: [0.8, 0.95] } }
                 details { kept_cap { value: 3 } } })",
     "details { kept_ids { ints { values: [0, 1, -1, 0, 1, 2] } } }"},
    {"bitmask, bias and penalty",
     R"(sample { logits { floats { values: [9, 4, 3, 1] } }
                 shaping { top_k { value: 1 } bitmask { words { ints { values: 14 } } }
                           logit_bias { ids { ints { values: 3 } } biases { floats { values: 2.5 } } }
                           repetition_penalty { value: 2 }
                           output_ids { ids { ints { values: 1 } } } } })",
     "token_ids: 3"},
    {"logprobs",
     R"(sample { logits { floats { values: [0, 1.0986123] } } shaping { top_k { value: 1 } }
                 details { logprobs { value: 2 } } })",
     R"(details { top_ids { ints { values: [1, 0] } }
                  top_logprobs { floats { values: [-0.2876821, -1.3862944] } } })"},
    {"a bad row fails alone",
     R"(sample { logits { shape: [3, 2] floats { values: [0, 1, nan, 1, -inf, -inf] } }
                 shaping { top_k { value: 1 } } })",
     "token_ids: [1, -1, -1] statuses: [ROW_STATUS_OK, ROW_STATUS_NAN, ROW_STATUS_EMPTY]"},
    {"Filter",
     "filter { logits { floats { values: [1, 4, 2, 3] } } shaping { top_k { value: 2 } } }",
     "logits { floats { values: [-inf, 4, -inf, 3] } }"},
    {"TopK",
     R"(top_k { scores { shape: [2, 4] floats { values: [1, 4, 2, 3, 1, 4, 2, 3] } }
                k { value: 3 } lengths: [4, 2] })",
     "indices { ints { values: [1, 3, 2, 1, 0, -1] } }"},
    {"Verify",
     R"(verify { logits { shape: [3, 3] floats { values: [0, 0, 9, 9, 0, 0, 0, 9, 0] } }
                 draft_ids { ids { ints { values: [2, 1] } } } shaping { top_k { value: 1 } } })",
     "token_ids: [2, 0, -1] accepted: 1"},
};

template <typename Reply>
absl::Status Compare(absl::StatusOr<Reply> actual, const char* expected_text) {
  using google::protobuf::util::DefaultFieldComparator;
  using google::protobuf::util::MessageDifferencer;
  if (!actual.ok()) return actual.status();
  Reply expected;
  if (!TextFormat::ParseFromString(expected_text, &expected)) {
    return absl::InternalError("the check's answer does not parse");
  }
  SpellTensors(*actual);
  DefaultFieldComparator comparator;
  comparator.set_float_comparison(DefaultFieldComparator::APPROXIMATE);
  comparator.SetDefaultFractionAndMargin(1e-5, 1e-5);
  MessageDifferencer differencer;
  differencer.set_field_comparator(&comparator);
  differencer.set_scope(MessageDifferencer::PARTIAL);
  if (differencer.Compare(expected, *actual)) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("expected ", expected.ShortDebugString(), ", got ", actual->ShortDebugString()));
}

absl::Status Run(const Check& check, const Client& client, const CallOptions& options) {
  v1::StreamRequest request;
  if (!TextFormat::ParseFromString(check.request, &request)) {
    return absl::InternalError("the check's request does not parse");
  }
  const auto run = [&](const auto& call) {
    return Compare(client.Send(call, options), check.reply);
  };
  if (request.has_sample()) return run(request.sample());
  if (request.has_filter()) return run(request.filter());
  if (request.has_top_k()) return run(request.top_k());
  return run(request.verify());
}

// Rows of a real model's width take other paths through the kernels than the tiny ones above.
absl::Status RunWide(const Client& client, const CallOptions& options) {
  constexpr int64_t kRows = 4;
  constexpr int64_t kColumns = 128256;
  std::vector<uint16_t> logits(kRows * kColumns);
  for (uint32_t i = 0; i < logits.size(); ++i) {
    logits[i] = 0x3F00 + ((i * 2654435761U) >> 23);  // In bf16, scattered over [0.5, 8).
  }
  v1::SampleRequest request;
  request.mutable_seeding()->mutable_seed()->set_value(42);
  request.mutable_seeding()->mutable_offset()->set_value(7);
  for (const int k : {0, 0, 50, 1000}) request.mutable_shaping()->mutable_top_k()->add_rows(k);
  const Logits view{
      .data = logits.data(), .dtype = v1::DATA_TYPE_BF16, .rows = kRows, .columns = kColumns};
  return Compare(client.Sample(view, std::move(request), options),
                 "token_ids: [102271, 16862, 10140, 102545]");
}

}  // namespace

std::vector<SmokeResult> RunSmokeChecks(const Client& client, absl::Duration timeout) {
  const CallOptions options{.timeout = timeout, .allow_failed_rows = true};
  std::vector<SmokeResult> results = {{"the server answers", client.GetInfo(options).status()}};
  if (!results.front().status.ok()) return results;
  for (const Check& check : kChecks) results.push_back({check.name, Run(check, client, options)});
  results.push_back({"seeded draws from 128,256 bf16 logits", RunWide(client, options)});
  return results;
}

}  // namespace logitd::cli
