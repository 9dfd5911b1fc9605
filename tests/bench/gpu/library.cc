// The benchmark for tests/bench/peers/native.py, which times other samplers on the same inputs.
// Replies are JSON that lives until the next call: an object, null, or a string for an error.
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tests/bench/gpu/benchmark.h"

namespace logitd::bench {
namespace {

using cases::Parameters;

// Never destroyed, since the CUDA runtime may be gone by then.
Benchmark* benchmark = nullptr;

const char* Reply(std::string json) {
  static std::string kept;
  kept = std::move(json);
  return kept.c_str();
}

const char* Reply(const absl::Status& status) {
  return Reply(status.ok() ? "null" : Quoted(status.message()));
}

std::string ToJson(const cases::Ids& ids) {
  return absl::StrCat("[", absl::StrJoin(ids, ","), "]");
}
template <typename Number>
std::string ToJson(Number number) {
  return absl::StrCat(number);
}

std::string Describe(const TimedCall& timed) {
  static constexpr const char* kOperations[] = {"sample", "filter", "top_k", "verify"};
  const cases::Batch& batch = timed.batch;
  const void* masks = std::visit(
      [](const auto& call) -> const void* {
        if constexpr (requires { call.shaping; }) return call.shaping.bitmask.words;
        return nullptr;
      },
      timed.placed.call);
  const auto address = [](const void* data) { return reinterpret_cast<uintptr_t>(data); };
  std::string json = absl::StrFormat(
      R"({"operation": "%s", "logits": %d, "draft_probs": %d, "masks": %d, "mask_count": %d, )"
      R"("mask_index": %s, "sorted": %d)",
      kOperations[static_cast<int>(batch.operation)], address(batch.logits.data),
      address(batch.draft_probs ? batch.draft_probs->data : nullptr), address(masks),
      batch.masks.size(), ToJson(batch.mask_index), batch.sorted);
  const auto add = [&](const char* name, auto field) {
    const auto format = [&](std::string* out, const Parameters& row) {
      *out += ToJson(row.*field);
    };
    absl::StrAppend(&json, ", \"", name, "\": [", absl::StrJoin(batch.rows, ",", format), "]");
  };
  add("temperature", &Parameters::temperature);
  add("top_k", &Parameters::top_k);
  add("top_p", &Parameters::top_p);
  add("min_p", &Parameters::min_p);
  add("repetition_penalty", &Parameters::repetition_penalty);
  add("frequency_penalty", &Parameters::frequency_penalty);
  add("presence_penalty", &Parameters::presence_penalty);
  add("prompt", &Parameters::prompt);
  add("output", &Parameters::output);
  add("logprobs", &Parameters::logprobs);
  add("drafts", &Parameters::drafts);
  return json + "}";
}

}  // namespace

extern "C" {

// `real_logits` is a .npy file, or empty if no cell needs one.
const char* LogitdBenchOpen(const char* real_logits) {
  absl::StatusOr<cases::Matrix> real = cases::Matrix{};
  if (*real_logits != '\0') real = ReadRealLogits(real_logits);
  if (real.ok()) benchmark = new Benchmark(*real);
  return Reply(real.status());
}

const char* LogitdBenchLoad(const char* kind, const char* dtype_name, int64_t vocabulary,
                            int64_t most_rows) {
  const absl::StatusOr<LogitdDtype> dtype = DtypeNamed(dtype_name);
  absl::Status status = dtype.status();
  status.Update(CheckKind(kind));
  status.Update(CheckSize(most_rows, vocabulary));
  if (status.ok()) benchmark->Load(kind, *dtype, vocabulary, most_rows);
  return Reply(status);
}

// The cell, and the calls that were timed. Arrays on the device are given by address.
const char* LogitdBenchMeasure(const char* mode_name, int64_t rows) {
  const absl::StatusOr<Mode> mode = ModeNamed(mode_name);
  if (!mode.ok()) return Reply(mode.status());
  const std::optional<Cell> cell = benchmark->Measure(*mode, rows);
  if (!cell) return Reply(absl::OkStatus());
  const auto format = [](std::string* out, const TimedCall& call) { *out += Describe(call); };
  return Reply(absl::StrFormat(R"({"cell": %s, "calls": [%s]})", Json(*cell),
                               absl::StrJoin(benchmark->calls(), ",", format)));
}

// Microseconds a call for a graph that does the last cell's first `calls` calls on `copy`, a copy
// of their logits that the graph may overwrite.
double LogitdBenchTimeGraph(cudaGraphExec_t graph, int calls, void* copy, double give_up_above) {
  const cases::Matrix& first = benchmark->calls()[0].batch.logits;
  return benchmark->timer().TimeReplays(
      calls, [&](cudaStream_t stream) { cases::Check(cudaGraphLaunch(graph, stream)); },
      [&](cudaStream_t stream) {
        cases::Check(cudaMemcpyAsync(copy, first.data, first.Bytes() * calls,
                                     cudaMemcpyDeviceToDevice, stream));
      },
      give_up_above);
}

}  // extern "C"

}  // namespace logitd::bench
