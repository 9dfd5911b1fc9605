// Each half starts as a copy of the whole and is trimmed. A per-row field that this file missed
// would have the wrong length and be refused, where building halves up would silently drop it.
#include "client/cpp/split.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "kernels/rules/arrays.h"
#include "proto/wire/fields.h"

namespace logitd::client {
namespace {

// Rows [begin, end) of `total`.
struct Range {
  int64_t begin;
  int64_t end;
  int64_t total;
};

template <typename T>
void Trim(google::protobuf::RepeatedField<T>* values, Range range) {
  if (values->empty()) return;
  values->Truncate(static_cast<int>(range.end));
  values->erase(values->begin(), values->begin() + range.begin);
}

template <typename Parameter>
void Trim(Parameter* parameter, Range range) {
  Trim(parameter->mutable_rows(), range);
  if constexpr (requires { parameter->present(); }) Trim(parameter->mutable_present(), range);
}

// Of a tensor in a region, only the layout is of use.
wire::TensorView ViewOf(const v1::Tensor& tensor) {
  if (!tensor.has_region()) return *wire::View(tensor, "");
  return *wire::View(tensor, "", wire::Elsewhere{nullptr, tensor.region().size()});
}

void KeepRows(v1::Tensor* tensor, int64_t begin, int64_t end) {
  wire::TensorView view = ViewOf(*tensor);
  if (!tensor->has_region()) {
    *tensor = wire::Pack(view.Rows(begin, end));
    return;
  }
  view.rows = end - begin;
  view.is_matrix = true;
  const int64_t skipped = begin < end ? begin * view.row_stride : 0;
  *tensor =
      wire::InRegion(view, tensor->region().offset() + skipped * wire::ElementBytes(view.dtype));
}

// Calls `cut` on the IDs and on whatever lies beside them.
template <typename Cut>
void CutTensors(v1::IdLists* lists, Cut cut) {
  if (lists->has_ids()) cut(lists->mutable_ids());
  if (lists->has_biases()) cut(lists->mutable_biases());
  if (lists->has_counts()) cut(lists->mutable_counts());
}

// Keeps the part of a vector that the range's lists lie in. An invalid list stays invalid.
void KeepWindow(v1::IdLists* lists, const LogitdLists& located, Range range) {
  int64_t first = located.size;
  int64_t last = 0;
  for (int64_t row = range.begin; row < range.end; ++row) {
    if (const rules::ListSpan span = rules::SpanFor(located, row); span.length > 0) {
      first = std::min(first, span.start);
      last = std::max(last, span.start + span.length);
    }
  }
  first = std::min(first, last);
  wire::Int64s starts;
  for (int64_t row = range.begin; row < range.end; ++row) {
    const rules::ListSpan span = rules::SpanFor(located, row);
    const int64_t start = span.length > 0 ? span.start - first : 0;
    starts.Add(span.valid ? start : -1);
  }
  *lists->mutable_starts() = std::move(starts);
  CutTensors(lists, [&](v1::Tensor* t) { *t = wire::Pack(ViewOf(*t).Columns(first, last)); });
}

void Trim(v1::IdLists* lists, Range range) {
  const wire::TensorView ids = lists->has_ids() ? ViewOf(lists->ids()) : wire::TensorView{};
  if (ids.rows > 1) {
    CutTensors(lists, [&](v1::Tensor* tensor) { KeepRows(tensor, range.begin, range.end); });
  } else if (!ids.is_matrix && !lists->lengths().empty()) {
    wire::Arrays arrays;
    const wire::Beside beside = lists->has_biases() ? wire::Beside::kBiases : wire::Beside::kCounts;
    KeepWindow(lists, wire::FieldReader(range.total, &arrays).Lists(*lists, "", beside), range);
  }
  Trim(lists->mutable_lengths(), range);
  Trim(lists->mutable_present(), range);
}

void Trim(v1::Bitmask* mask, Range range) {
  const int64_t masks = ViewOf(mask->words()).rows;
  if (mask->index().empty()) {
    if (masks > 1) KeepRows(mask->mutable_words(), range.begin, range.end);
    return;
  }
  Trim(mask->mutable_index(), range);
  int64_t first = masks;
  int64_t last = 0;
  for (const int64_t index : mask->index()) {
    if (index < 0 || index >= masks) continue;
    first = std::min(first, index);
    last = std::max(last, index + 1);
  }
  first = std::min(first, last);
  for (int64_t& index : *mask->mutable_index()) {
    if (index >= 0 && index < masks) index -= first;
  }
  KeepRows(mask->mutable_words(), first, last);
}

// The bitmask goes by `positions`, the rows of the logits, which differ from `rows` in Verify.
void Trim(v1::Shaping* s, Range rows, Range positions) {
  if (s->has_bitmask()) Trim(s->mutable_bitmask(), positions);
  if (s->has_prompt_mask()) Trim(s->mutable_prompt_mask(), rows);
  Trim(s->mutable_temperature(), rows);
  Trim(s->mutable_top_k(), rows);
  Trim(s->mutable_top_p(), rows);
  Trim(s->mutable_min_p(), rows);
  Trim(s->mutable_order(), rows);
  Trim(s->mutable_repetition_penalty(), rows);
  Trim(s->mutable_frequency_penalty(), rows);
  Trim(s->mutable_presence_penalty(), rows);
  if (s->has_allowed_token_ids()) Trim(s->mutable_allowed_token_ids(), rows);
  if (s->has_row_allowed_token_ids()) Trim(s->mutable_row_allowed_token_ids(), rows);
  if (s->has_banned_token_ids()) Trim(s->mutable_banned_token_ids(), rows);
  if (s->has_row_banned_token_ids()) Trim(s->mutable_row_banned_token_ids(), rows);
  if (s->has_logit_bias()) Trim(s->mutable_logit_bias(), rows);
  if (s->has_row_logit_bias()) Trim(s->mutable_row_logit_bias(), rows);
  if (s->has_prompt_ids()) Trim(s->mutable_prompt_ids(), rows);
  if (s->has_output_ids()) Trim(s->mutable_output_ids(), rows);
}

void Trim(v1::Seeding* seeding, Range range) {
  Trim(seeding->mutable_seed(), range);
  Trim(seeding->mutable_offset(), range);
  Trim(seeding->mutable_stream(), range);
  // Under the request's seed, a row's stream counts from the start of the whole batch.
  seeding->mutable_stream()->set_value(seeding->stream().value() + range.begin);
}

void Trim(v1::DetailOptions* details, Range range) {
  Trim(details->mutable_logprobs(), range);
  Trim(details->mutable_logprob_mode(), range);
  Trim(details->mutable_entropy(), range);
  Trim(details->mutable_kept_cap(), range);
  if (details->has_logprob_token_ids()) Trim(details->mutable_logprob_token_ids(), range);
}

// Cuts `rows` rows or chains in the middle, where the logits are at row `position`.
template <typename Request, typename TrimRequest>
Halves<Request> Cut(Piece<Request> whole, int64_t rows, int64_t position, TrimRequest trim) {
  if (rows < 2) return absl::OutOfRangeError("it cannot be split further");
  const int64_t positions = whole.logits.rows;
  std::array<Piece<Request>, 2> halves = {
      Piece<Request>{whole.request, whole.logits.Rows(0, position), whole.region},
      Piece<Request>{std::move(whole.request), whole.logits.Rows(position, positions),
                     whole.region}};
  trim(halves[0].request, Range{0, rows / 2, rows}, Range{0, position, positions});
  trim(halves[1].request, Range{rows / 2, rows, rows}, Range{position, positions, positions});
  return halves;
}

// Gives each row its own length, so that a sequence may be cut.
absl::Status ExpandRepeats(v1::TopKRequest& request, int64_t rows) {
  if (request.repeats().empty()) return absl::OkStatus();
  constexpr const char* kMismatch = "repeats do not add up to the rows";
  wire::Int64s lengths;
  for (int i = 0; i < request.repeats_size(); ++i) {
    const int64_t repeats = request.repeats(i);
    if (repeats < 0 || repeats > rows - lengths.size())
      return absl::InvalidArgumentError(kMismatch);
    lengths.Resize(static_cast<int>(lengths.size() + repeats), request.lengths(i));
  }
  if (lengths.size() != rows) return absl::InvalidArgumentError(kMismatch);
  *request.mutable_lengths() = std::move(lengths);
  request.clear_repeats();
  return absl::OkStatus();
}

}  // namespace

Halves<v1::SampleRequest> Halve(Piece<v1::SampleRequest>&& whole, const LogitdSampleCall& call) {
  const int64_t total = call.logits.rows;
  return Cut(std::move(whole), total, total / 2, [](auto& request, Range rows, Range positions) {
    Trim(request.mutable_shaping(), rows, positions);
    Trim(request.mutable_seeding(), rows);
    Trim(request.mutable_n(), rows);
    Trim(request.mutable_details(), rows);
  });
}

Halves<v1::FilterRequest> Halve(Piece<v1::FilterRequest>&& whole, const LogitdFilterCall& call) {
  const int64_t total = call.logits.rows;
  return Cut(std::move(whole), total, total / 2, [](auto& request, Range rows, Range positions) {
    Trim(request.mutable_shaping(), rows, positions);
  });
}

Halves<v1::TopKRequest> Halve(Piece<v1::TopKRequest>&& whole, const LogitdTopKCall& call) {
  const int64_t total = call.scores.rows;
  if (absl::Status status = ExpandRepeats(whole.request, total); !status.ok()) return status;
  return Cut(std::move(whole), total, total / 2, [](auto& request, Range rows, Range /*same*/) {
    Trim(request.mutable_k(), rows);
    Trim(request.mutable_lengths(), rows);
    Trim(request.mutable_threshold(), rows);
  });
}

Halves<v1::VerifyRequest> Halve(Piece<v1::VerifyRequest>&& whole, const LogitdVerifyCall& call) {
  int64_t middle = 0;
  int64_t needed = 0;
  for (int64_t chain = 0; chain < call.chains; ++chain) {
    if (chain == call.chains / 2) middle = needed;
    needed += rules::SpanFor(call.draft_ids, chain).length + 1;
  }
  if (needed != call.logits.rows ||
      (whole.request.has_draft_probs() && call.draft_probs.rows != needed - call.chains)) {
    return absl::InvalidArgumentError(
        "logits needs a row for each draft and each chain, and draft_probs one for each draft");
  }
  return Cut(std::move(whole), call.chains, middle, [](auto& request, Range rows, Range positions) {
    Trim(request.mutable_draft_ids(), rows);
    if (request.has_draft_probs()) {
      KeepRows(request.mutable_draft_probs(), positions.begin - rows.begin,
               positions.end - rows.end);
    }
    Trim(request.mutable_shaping(), rows, positions);
    Trim(request.mutable_seeding(), rows);
    Trim(request.mutable_details(), rows);
  });
}

}  // namespace logitd::client
