// Visits every array that a call points at, so that checking and staging are written once.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/api/call.h"

namespace logitd {

// `rows` runs of `columns` elements; a flat array is one run.
struct Array {
  const char* field;
  const char* part;  // Follows `field` in messages: "" or ".member".
  int element_bytes;
  int64_t rows;
  int64_t columns;
  bool is_output;
};

inline int64_t SlotsPerChain(const LogitdVerifyCall& call) {
  return (call.draft_ids.given ? call.draft_ids.max_length : 0) + 1;
}

inline int64_t NamedWidth(const LogitdDetails& details) {
  return details.logprob_token_ids.given ? details.logprob_token_ids.max_length : 0;
}

inline int32_t OutputDtype(const LogitdFilterCall& call) {
  return call.values == LOGITD_VALUES_PROCESSED ? LOGITD_F32 : call.logits.dtype;
}

// Calls visit(array, pointer, row_stride) for each pointer that is not null. The last two refer
// into the call, so a visitor of a mutable call can redirect them. The call's sizes must be valid.
template <typename Visitor>
class ArrayWalk {
 public:
  explicit ArrayWalk(Visitor& visit) : visit_(visit) {}

  template <typename AnyCall>
  void operator()(AnyCall& call) {
    using Plain = std::remove_const_t<AnyCall>;
    if constexpr (std::is_same_v<Plain, LogitdSampleCall>) {
      Sample(call);
    } else if constexpr (std::is_same_v<Plain, LogitdFilterCall>) {
      Filter(call);
    } else if constexpr (std::is_same_v<Plain, LogitdTopKCall>) {
      TopK(call);
    } else {
      Verify(call);
    }
  }

 private:
  static constexpr bool kOutput = true;

  static int Bytes(int32_t dtype) { return dtype == LOGITD_F32 ? 4 : 2; }

  void Strided(const Array& array, auto& pointer, auto& row_stride) {
    if (pointer != nullptr) visit_(array, pointer, row_stride);
  }

  void Flat(const char* field, const char* part, auto& pointer, int64_t size, bool output = false) {
    Strided({field, part, sizeof(*pointer), 1, size, output}, pointer, size);
  }

  void Ints(const char* field, const char* part, auto& ints, int64_t size, bool output = false) {
    Strided({field, part, ints.wide ? 8 : 4, 1, size, output}, ints.data, size);
  }

  void Matrix(const char* field, auto& matrix) {
    Strided({field, "", Bytes(matrix.dtype), matrix.rows, matrix.columns, false}, matrix.data,
            matrix.row_stride);
  }

  void Parameter(const char* field, auto& parameter, int64_t rows) {
    const int64_t size = parameter.indirect ? 1 : rows;
    if constexpr (std::is_pointer_v<decltype(parameter.rows)>) {
      Flat(field, "", parameter.rows, size);
    } else {
      Ints(field, "", parameter.rows, size);
    }
    if (!parameter.indirect) Flat(field, ".present", parameter.present, rows);
  }

  void Lists(const char* field, auto& lists, int64_t rows) {
    if (!lists.given) return;
    Ints(field, "", lists.ids, lists.size);
    Ints(field, ".starts", lists.starts, rows);
    Ints(field, ".lengths", lists.lengths, rows);
    Flat(field, ".present", lists.present, rows);
    Flat(field, ".biases", lists.biases, lists.size);
    Ints(field, ".counts", lists.counts, lists.size);
  }

  void Bitmask(const char* field, auto& bitmask, int64_t rows) {
    Strided({field, "", 4, bitmask.masks, bitmask.width, false}, bitmask.words, bitmask.row_stride);
    Ints(field, ".index", bitmask.index, rows);
  }

  void Shaping(auto& shaping, int64_t rows, int64_t logit_rows) {
    Bitmask("bitmask", shaping.bitmask, logit_rows);
    Parameter("temperature", shaping.temperature, rows);
    Parameter("top_k", shaping.top_k, rows);
    Parameter("top_p", shaping.top_p, rows);
    Parameter("min_p", shaping.min_p, rows);
    Parameter("order", shaping.order, rows);
    Parameter("repetition_penalty", shaping.repetition_penalty, rows);
    Parameter("frequency_penalty", shaping.frequency_penalty, rows);
    Parameter("presence_penalty", shaping.presence_penalty, rows);
    for (auto& lists : shaping.allowed_token_ids) Lists("allowed_token_ids", lists, rows);
    for (auto& lists : shaping.banned_token_ids) Lists("banned_token_ids", lists, rows);
    for (auto& lists : shaping.logit_bias) Lists("logit_bias", lists, rows);
    Lists("prompt_ids", shaping.prompt_ids, rows);
    Bitmask("prompt_mask", shaping.prompt_mask, rows);
    Lists("output_ids", shaping.output_ids, rows);
  }

  void Seeding(auto& seeding, int64_t rows) {
    Parameter("seed", seeding.seed, rows);
    Parameter("offset", seeding.offset, rows);
    Parameter("stream", seeding.stream, rows);
  }

  void Details(auto& details, int64_t rows, int64_t slots, int64_t draws) {
    Parameter("logprobs", details.logprobs, rows);
    Parameter("logprob_mode", details.logprob_mode, rows);
    Lists("logprob_token_ids", details.logprob_token_ids, rows);
    Parameter("entropy", details.entropy, rows);
    Parameter("kept_cap", details.kept_cap, rows);
    Flat("token_logprobs", "", details.token_logprobs, slots * draws, kOutput);
    Flat("ranks", "", details.ranks, slots * draws, kOutput);
    Ints("top_ids", "", details.top_ids, slots * details.top_width, kOutput);
    Flat("top_logprobs", "", details.top_logprobs, slots * details.top_width, kOutput);
    Flat("named_logprobs", "", details.named_logprobs, slots * NamedWidth(details), kOutput);
    Flat("entropies", "", details.entropies, slots, kOutput);
    Flat("kept_sizes", "", details.kept_sizes, slots, kOutput);
    Flat("kept_ids", "", details.kept_ids, slots * details.kept_width, kOutput);
  }

  void Sample(auto& call) {
    const int64_t rows = call.logits.rows;
    Matrix("logits", call.logits);
    Shaping(call.shaping, rows, rows);
    Seeding(call.seeding, rows);
    Parameter("n", call.n, rows);
    Details(call.details, rows, rows, call.draws);
    Ints("tokens", "", call.tokens, rows * call.draws, kOutput);
    Flat("statuses", "", call.statuses, rows, kOutput);
  }

  void Filter(auto& call) {
    const int64_t rows = call.logits.rows;
    Matrix("logits", call.logits);
    Shaping(call.shaping, rows, rows);
    Strided({"output", "", Bytes(OutputDtype(call)), rows, call.logits.columns, kOutput},
            call.output, call.output_stride);
    Flat("statuses", "", call.statuses, rows, kOutput);
  }

  void TopK(auto& call) {
    const int64_t rows = call.scores.rows;
    const int64_t sequences = call.repeats.data != nullptr ? call.sequences : rows;
    Matrix("scores", call.scores);
    Parameter("k", call.k, rows);
    Ints("lengths", "", call.lengths, sequences);
    Ints("repeats", "", call.repeats, sequences);
    Parameter("threshold", call.threshold, rows);
    Flat("indices", "", call.indices, rows * call.width, kOutput);
    Flat("values", "", call.values, rows * call.width, kOutput);
    Flat("statuses", "", call.statuses, rows, kOutput);
  }

  void Verify(auto& call) {
    const int64_t slots = call.chains * SlotsPerChain(call);
    Matrix("logits", call.logits);
    Lists("draft_ids", call.draft_ids, call.chains);
    Matrix("draft_probs", call.draft_probs);
    Shaping(call.shaping, call.chains, call.logits.rows);
    Seeding(call.seeding, call.chains);
    Details(call.details, call.chains, slots, 1);
    Ints("tokens", "", call.tokens, slots, kOutput);
    Flat("accepted", "", call.accepted, call.chains, kOutput);
    Flat("statuses", "", call.statuses, call.chains, kOutput);
  }

  Visitor& visit_;
};

void ForEachArray(auto& call, auto visit) { ArrayWalk<decltype(visit)>{visit}(call); }

}  // namespace logitd
