#include "proto/wire/fields.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/rules/arrays.h"

namespace logitd::wire {
namespace {

LogitdInts AsInts(const TensorView& view) {
  return {.data = view.data, .wide = view.dtype == v1::DATA_TYPE_I64};
}

bool SameLayout(const TensorView& a, const TensorView& b) {
  return a.rows == b.rows && a.columns == b.columns && a.Extent() == b.Extent();
}

}  // namespace

void FieldReader::Fail(absl::string_view field, absl::string_view fault) {
  status_.Update(absl::InvalidArgumentError(absl::StrCat(field, fault)));
}

bool FieldReader::HasSize(int64_t actual, int64_t size, absl::string_view field,
                          absl::string_view part) {
  if (actual == 0) return false;
  if (actual != size) Fail(field, absl::StrCat(part, " has ", actual, " values, but needs ", size));
  return actual == size;
}

const uint8_t* FieldReader::Present(const google::protobuf::RepeatedField<bool>& in,
                                    absl::string_view field) {
  return HasSize(in.size(), rows_, field, ".present") ? reinterpret_cast<const uint8_t*>(in.data())
                                                      : nullptr;
}

LogitdInts FieldReader::Ints(const Int64s& in, absl::string_view field, int64_t size) {
  if (!HasSize(in.size(), size, field, "")) return {};
  return {.data = in.data(), .wide = true};
}

LogitdInts FieldReader::Keep(std::vector<int64_t> values) {
  return {.data = arrays_->emplace_back(std::move(values)).data(), .wide = true};
}

TensorView FieldReader::Tensor(const v1::Tensor& in, absl::string_view field,
                               std::optional<Elsewhere> elsewhere) {
  const absl::StatusOr<TensorView> view = View(in, field, elsewhere);
  status_.Update(view.status());
  return view.value_or(TensorView{});
}

TensorView FieldReader::Bulk(const v1::Tensor& in, absl::string_view field) {
  if (!in.has_region()) return Tensor(in, field);
  const absl::StatusOr<Elsewhere> span = Within(region_, in.region(), field);
  status_.Update(span.status());
  if (!span.ok()) return {};
  region_bytes_ += static_cast<int64_t>(span->bytes);
  return Tensor(in, field, *span);
}

LogitdMatrix FieldReader::Matrix(const TensorView& view, absl::string_view field) {
  if (view.IsInteger() || ElementBytes(view.dtype) == 0) Fail(field, " must be F32, F16 or BF16");
  return view.AsMatrix();
}

// Returns whether there is a value for each row.
template <typename Parameter, typename Out>
bool FieldReader::ReadValueAndPresence(const Parameter& in, absl::string_view field, Out& out) {
  if (in.has_value()) out.value = static_cast<decltype(out.value)>(in.value());
  if (in.rows().empty() && !in.present().empty()) Fail(field, ".present is given without rows");
  if (!HasSize(in.rows_size(), rows_, field, ".rows")) return false;
  out.present = Present(in.present(), field);
  return true;
}

void FieldReader::Read(const v1::RealParameter& in, absl::string_view field, LogitdReal& out) {
  if (ReadValueAndPresence(in, field, out)) out.rows = in.rows().data();
}

void FieldReader::Read(const v1::IntegerParameter& in, absl::string_view field,
                       LogitdInteger& out) {
  if (ReadValueAndPresence(in, field, out)) out.rows = {.data = in.rows().data(), .wide = true};
}

void FieldReader::Read(const v1::CounterParameter& in, absl::string_view field,
                       LogitdInteger& out) {
  if (ReadValueAndPresence(in, field, out)) out.rows = {.data = in.rows().data(), .wide = true};
}

void FieldReader::Read(const v1::FlagParameter& in, absl::string_view field, LogitdInteger& out) {
  if (ReadValueAndPresence(in, field, out)) out.rows = Keep({in.rows().begin(), in.rows().end()});
}

// On the wire 0 is "unspecified", and the other values are one above the kernels'.
template <typename Parameter>
void FieldReader::ReadEnum(const Parameter& in, absl::string_view field, LogitdInteger& out) {
  if (in.value() != 0) out.value = int64_t{in.value()} - 1;
  if (!HasSize(in.rows_size(), rows_, field, ".rows")) return;
  std::vector<int64_t> rows(in.rows().begin(), in.rows().end());
  for (int64_t& value : rows) value = value == 0 ? out.value : value - 1;
  out.rows = Keep(std::move(rows));
}

void FieldReader::Read(const v1::OrderParameter& in, absl::string_view field, LogitdInteger& out) {
  static_assert(v1::Order_MAX - 1 == LOGITD_ORDER_TEMPERATURE_LAST);
  ReadEnum(in, field, out);
}

void FieldReader::Read(const v1::LogprobModeParameter& in, absl::string_view field,
                       LogitdInteger& out) {
  static_assert(v1::LogprobMode_MAX - 1 == LOGITD_LOGPROBS_PROCESSED);
  ReadEnum(in, field, out);
}

// The starts of lists that follow one another. A negative length fails its own row and takes no
// room; any other mistake would shift the later lists, and so fails the request.
LogitdInts FieldReader::EndToEnd(const Int64s& lengths, int64_t size, absl::string_view field) {
  std::vector<int64_t> starts;
  starts.reserve(lengths.size());
  int64_t end = 0;
  for (const int64_t length : lengths) {
    starts.push_back(end);
    end += std::clamp<int64_t>(length, 0, size + 1);
  }
  if (end != size) Fail(field, absl::StrCat(".lengths do not add up to the ", size, " IDs"));
  return Keep(std::move(starts));
}

void FieldReader::Locate(const v1::IdLists& in, const TensorView& ids, absl::string_view field,
                         LogitdLists& out) {
  out.max_length = ids.columns;
  if (ids.is_matrix && ids.rows == rows_) out.row_stride = ids.row_stride;
  if (ids.rows != 1 && ids.rows != rows_) {
    Fail(field, absl::StrCat(".ids has ", ids.rows, " rows, but needs ", rows_));
  }
  if (!in.starts().empty() && (ids.is_matrix || in.lengths().empty())) {
    Fail(field, ".starts needs lengths and a vector of IDs");
  }
  if (!HasSize(in.lengths_size(), rows_, field, ".lengths")) return;
  out.lengths = {.data = in.lengths().data(), .wide = true};
  if (HasSize(in.starts_size(), rows_, field, ".starts")) {
    out.starts = {.data = in.starts().data(), .wide = true};
  } else if (!ids.is_matrix) {
    out.starts = EndToEnd(in.lengths(), out.size, field);
  }
  int64_t longest = 0;
  for (int64_t row = 0; row < rows_ && status_.ok(); ++row) {
    longest = std::max(longest, rules::SpanFor(out, row).length);
  }
  out.max_length = longest;
}

LogitdLists FieldReader::Lists(const v1::IdLists& in, absl::string_view field, Beside beside) {
  const auto part = [&](const v1::Tensor& tensor, absl::string_view name) {
    return Tensor(tensor, absl::StrCat(field, ".", name));
  };
  static constexpr int64_t kNoIds = 0;
  const TensorView ids = in.has_ids() ? part(in.ids(), "ids")
                                      : TensorView{.data = reinterpret_cast<const char*>(&kNoIds),
                                                   .dtype = v1::DATA_TYPE_I32,
                                                   .rows = 1};
  if (!ids.IsInteger()) Fail(field, ".ids must be I32 or I64");
  LogitdLists out{.given = true,
                  .ids = AsInts(ids),
                  .size = ids.Extent(),
                  .present = Present(in.present(), field)};
  Locate(in, ids, field, out);

  if (in.has_biases()) {
    const TensorView biases = part(in.biases(), "biases");
    if (beside != Beside::kBiases) Fail(field, " takes no biases");
    if (biases.dtype != v1::DATA_TYPE_F32 || !SameLayout(biases, ids)) {
      Fail(field, ".biases must be F32, and laid out as the IDs");
    }
    out.biases = reinterpret_cast<const float*>(biases.data);
  } else if (beside == Beside::kBiases) {
    static constexpr float kNoBiases = 0;
    if (out.size > 0) Fail(field, ".biases is missing");
    out.biases = &kNoBiases;
  }
  if (in.has_counts()) {
    const TensorView counts = part(in.counts(), "counts");
    if (beside != Beside::kCounts) Fail(field, " takes no counts");
    if (!counts.IsInteger() || !SameLayout(counts, ids)) {
      Fail(field, ".counts must be I32 or I64, and laid out as the IDs");
    }
    out.counts = AsInts(counts);
  }
  if (!status_.ok()) return {};
  longest_list_ = std::max(longest_list_, out.max_length);
  return out;
}

LogitdBitmask FieldReader::Mask(const v1::Bitmask& in, absl::string_view field, int64_t rows) {
  const TensorView words = Bulk(in.words(), absl::StrCat(field, ".words"));
  if (words.dtype != v1::DATA_TYPE_I32) Fail(field, ".words must be I32");
  if (in.index().empty() && words.rows != 1 && words.rows != rows) {
    Fail(field, absl::StrCat(" has ", words.rows, " masks for ", rows, " rows, and no index"));
  }
  return {.words = reinterpret_cast<const int32_t*>(words.data),
          .masks = words.rows,
          .width = words.columns,
          .row_stride = words.row_stride,
          .index = Ints(in.index(), absl::StrCat(field, ".index"), rows)};
}

}  // namespace logitd::wire
