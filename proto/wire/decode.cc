#include "proto/wire/decode.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

#include "kernels/rules/arrays.h"

namespace logitd::wire {
namespace {

// The largest of the values that are at most `limit`, or `least`.
int64_t Widest(const LogitdInteger& parameter, int64_t rows, int64_t least, int64_t limit) {
  int64_t widest = least;
  const auto consider = [&](int64_t value) {
    if (value <= limit) widest = std::max(widest, value);
  };
  consider(parameter.value);
  for (int64_t row = 0; row < rows && parameter.rows.data != nullptr; ++row) {
    consider(rules::ValueFor(parameter, row));
  }
  return widest;
}

// `rows` is the length of per-row parameters, which in Verify is not that of the logits.
LogitdShaping ReadShaping(const v1::Shaping& in, const LogitdMatrix& logits, int64_t rows,
                          FieldReader& reader) {
  LogitdShaping out;
  if (in.has_vocab_size() && in.vocab_size() < 1) reader.Fail("vocab_size", " must be positive");
  out.vocab_size = in.vocab_size();
  if (in.has_bitmask()) out.bitmask = reader.Mask(in.bitmask(), "bitmask", logits.rows);
  if (in.has_prompt_mask()) out.prompt_mask = reader.Mask(in.prompt_mask(), "prompt_mask", rows);
  reader.Read(in.temperature(), "temperature", out.temperature);
  reader.Read(in.top_k(), "top_k", out.top_k);
  reader.Read(in.top_p(), "top_p", out.top_p);
  reader.Read(in.min_p(), "min_p", out.min_p);
  reader.Read(in.order(), "order", out.order);
  reader.Read(in.repetition_penalty(), "repetition_penalty", out.repetition_penalty);
  reader.Read(in.frequency_penalty(), "frequency_penalty", out.frequency_penalty);
  reader.Read(in.presence_penalty(), "presence_penalty", out.presence_penalty);

  const auto lists = [&](bool given, const v1::IdLists& ids, const char* field,
                         Beside beside = Beside::kNothing) {
    return given ? reader.Lists(ids, field, beside) : LogitdLists{};
  };
  out.allowed_token_ids[0] =
      lists(in.has_allowed_token_ids(), in.allowed_token_ids(), "allowed_token_ids");
  out.allowed_token_ids[1] =
      lists(in.has_row_allowed_token_ids(), in.row_allowed_token_ids(), "row_allowed_token_ids");
  out.banned_token_ids[0] =
      lists(in.has_banned_token_ids(), in.banned_token_ids(), "banned_token_ids");
  out.banned_token_ids[1] =
      lists(in.has_row_banned_token_ids(), in.row_banned_token_ids(), "row_banned_token_ids");
  out.logit_bias[0] = lists(in.has_logit_bias(), in.logit_bias(), "logit_bias", Beside::kBiases);
  out.logit_bias[1] =
      lists(in.has_row_logit_bias(), in.row_logit_bias(), "row_logit_bias", Beside::kBiases);
  out.prompt_ids = lists(in.has_prompt_ids(), in.prompt_ids(), "prompt_ids");
  out.output_ids = lists(in.has_output_ids(), in.output_ids(), "output_ids", Beside::kCounts);
  return out;
}

LogitdSeeding ReadSeeding(const v1::Seeding& in, FieldReader& reader) {
  LogitdSeeding out;
  reader.Read(in.seed(), "seed", out.seed);
  reader.Read(in.offset(), "offset", out.offset);
  reader.Read(in.stream(), "stream", out.stream);
  return out;
}

// Reads the details of a Sample or Verify call whose logits and shaping are read.
template <typename Call>
void ReadDetails(const v1::DetailOptions& in, int64_t rows, FieldReader& reader,
                 Decoded<Call>& decoded) {
  LogitdDetails& out = decoded.call.details;
  reader.Read(in.logprobs(), "logprobs", out.logprobs);
  reader.Read(in.logprob_mode(), "logprob_mode", out.logprob_mode);
  reader.Read(in.entropy(), "entropy", out.entropy);
  reader.Read(in.kept_cap(), "kept_cap", out.kept_cap);
  if (in.has_logprob_token_ids()) {
    out.logprob_token_ids = reader.Lists(in.logprob_token_ids(), "logprob_token_ids");
  }

  // A cap past the vocabulary means "all of it", and should not widen the reply.
  const int64_t vocabulary =
      std::max(0, rules::Vocabulary(decoded.call.logits, decoded.call.shaping));
  out.kept_cap.value = std::min(out.kept_cap.value, vocabulary);
  if (out.kept_cap.rows.data != nullptr) {
    std::vector<int64_t> caps(in.kept_cap().rows().begin(), in.kept_cap().rows().end());
    for (int64_t& cap : caps) cap = std::min(cap, vocabulary);
    out.kept_cap.rows = reader.Keep(std::move(caps));
  }

  const int64_t logprobs = Widest(out.logprobs, rows, -1, LOGITD_MAX_TOP_LOGPROBS);
  const int64_t kept = Widest(out.kept_cap, rows, -1, vocabulary);
  out.top_width = std::max<int64_t>(logprobs, 0);
  out.kept_width = std::max<int64_t>(kept, 0);
  decoded.wanted = {
      .logprobs = logprobs >= 0, .entropy = Widest(out.entropy, rows, 0, 1) > 0, .kept = kept >= 0};
}

template <typename Call>
absl::StatusOr<Decoded<Call>> Conclude(Decoded<Call>& decoded, const FieldReader& reader) {
  if (!reader.status().ok()) return reader.status();
  decoded.longest_list = reader.longest_list();
  decoded.region_bytes = reader.region_bytes();
  return std::move(decoded);
}

int64_t CountChains(const v1::IdLists& drafts) {
  if (!drafts.lengths().empty()) return drafts.lengths_size();
  const absl::StatusOr<TensorView> ids = View(drafts.ids(), "");
  return ids.ok() ? ids->rows : 1;
}

}  // namespace

absl::StatusOr<Decoded<LogitdSampleCall>> Decode(const v1::SampleRequest& request,
                                                 const TensorView& logits,
                                                 std::optional<Elsewhere> region) {
  Decoded<LogitdSampleCall> decoded;
  LogitdSampleCall& call = decoded.call;
  FieldReader reader(logits.rows, &decoded.arrays, region);
  call.logits = reader.Matrix(logits, "logits");
  call.shaping = ReadShaping(request.shaping(), call.logits, logits.rows, reader);
  call.seeding = ReadSeeding(request.seeding(), reader);
  reader.Read(request.n(), "n", call.n);
  call.draws = Widest(call.n, logits.rows, 1, LOGITD_MAX_DRAWS);
  ReadDetails(request.details(), logits.rows, reader, decoded);
  return Conclude(decoded, reader);
}

absl::StatusOr<Decoded<LogitdFilterCall>> Decode(const v1::FilterRequest& request,
                                                 const TensorView& logits,
                                                 std::optional<Elsewhere> region) {
  static_assert(int{v1::FILTER_VALUES_PROCESSED} == int{LOGITD_VALUES_PROCESSED});
  Decoded<LogitdFilterCall> decoded;
  LogitdFilterCall& call = decoded.call;
  FieldReader reader(logits.rows, &decoded.arrays, region);
  call.logits = reader.Matrix(logits, "logits");
  call.shaping = ReadShaping(request.shaping(), call.logits, logits.rows, reader);
  call.values = request.values();
  call.output_stride = request.in_place() ? logits.row_stride : logits.columns;
  decoded.wanted.in_place = request.in_place();
  return Conclude(decoded, reader);
}

absl::StatusOr<Decoded<LogitdTopKCall>> Decode(const v1::TopKRequest& request,
                                               const TensorView& scores,
                                               std::optional<Elsewhere> region) {
  Decoded<LogitdTopKCall> decoded;
  LogitdTopKCall& call = decoded.call;
  FieldReader reader(scores.rows, &decoded.arrays, region);
  call.scores = reader.Matrix(scores, "scores");
  const v1::IntegerParameter& k = request.k();
  if (!k.has_value() && (k.rows().empty() || std::ranges::count(k.present(), false) > 0)) {
    reader.Fail("k", " is required for every row");
  }
  reader.Read(k, "k", call.k);
  call.width = Widest(call.k, scores.rows, 0, LOGITD_MAX_TOP_K);
  call.sequences = request.repeats_size();
  call.repeats = reader.Ints(request.repeats(), "repeats", call.sequences);
  call.lengths =
      reader.Ints(request.lengths(), "lengths", call.sequences > 0 ? call.sequences : scores.rows);
  if (call.sequences > 0 && request.lengths().empty()) reader.Fail("repeats", " needs lengths");
  call.has_threshold = request.threshold().has_value();
  reader.Read(request.threshold(), "threshold", call.threshold);
  if (request.has_fill()) call.fill = request.fill();
  if (request.has_sorted()) call.sorted = request.sorted();
  call.lowest_first = request.lowest_first();
  decoded.wanted.values = request.with_values();
  return Conclude(decoded, reader);
}

absl::StatusOr<Decoded<LogitdVerifyCall>> Decode(const v1::VerifyRequest& request,
                                                 const TensorView& logits,
                                                 std::optional<Elsewhere> region) {
  Decoded<LogitdVerifyCall> decoded;
  LogitdVerifyCall& call = decoded.call;
  call.chains = CountChains(request.draft_ids());
  FieldReader reader(call.chains, &decoded.arrays, region);
  call.logits = reader.Matrix(logits, "logits");
  if (!request.has_draft_ids()) reader.Fail("draft_ids", " is required");
  if (call.chains > logits.rows) reader.Fail("draft_ids", " has more chains than logits has rows");
  call.draft_ids = reader.Lists(request.draft_ids(), "draft_ids");
  if (request.has_draft_probs()) {
    call.draft_probs =
        reader.Matrix(reader.Bulk(request.draft_probs(), "draft_probs"), "draft_probs");
  }
  call.shaping = ReadShaping(request.shaping(), call.logits, call.chains, reader);
  call.seeding = ReadSeeding(request.seeding(), reader);
  ReadDetails(request.details(), call.chains, reader, decoded);
  return Conclude(decoded, reader);
}

void FixSeed(v1::Seeding& seeding) {
  if (seeding.seed().has_value()) return;
  uint64_t seed = 0;
  if (getentropy(&seed, sizeof seed) != 0) {
    std::perror("getentropy");
    std::abort();
  }
  seeding.mutable_seed()->set_value(seed);
}

}  // namespace logitd::wire
