#include "proto/wire/tensor.h"

#include <algorithm>
#include <limits>
#include <string>

#include "absl/strings/str_cat.h"
#include "kernels/rules/arrays.h"

namespace logitd::wire {
namespace {

// Small enough that the product of two sizes cannot overflow.
constexpr int64_t kMaxSize = std::numeric_limits<int32_t>::max();

// Stands in for the data of an empty tensor, because the kernels read null as "absent".
constexpr int64_t kNothing = 0;

// A vector of all the tensor's data.
absl::StatusOr<TensorView> Elements(const v1::Tensor& tensor, std::optional<Elsewhere> elsewhere) {
  const auto vector = [&](const void* data, int64_t size,
                          v1::DataType dtype) -> absl::StatusOr<TensorView> {
    if (tensor.dtype() != dtype && tensor.dtype() != v1::DATA_TYPE_UNSPECIFIED) {
      return absl::InvalidArgumentError(
          absl::StrCat("dtype must be omitted or ", v1::DataType_Name(dtype), " with this list"));
    }
    return TensorView{.data = static_cast<const char*>(size > 0 ? data : &kNothing),
                      .dtype = dtype,
                      .rows = 1,
                      .columns = size,
                      .row_stride = size};
  };
  if (tensor.has_floats()) {
    const auto& values = tensor.floats().values();
    return vector(values.data(), values.size(), v1::DATA_TYPE_F32);
  }
  if (tensor.has_ints()) {
    const auto& values = tensor.ints().values();
    return vector(values.data(), values.size(), v1::DATA_TYPE_I32);
  }
  if (tensor.has_region() && !elsewhere) {
    return absl::InvalidArgumentError("only logits, masks and draft_probs can lie in a region");
  }
  if (tensor.data_case() == v1::Tensor::DATA_NOT_SET) {
    return absl::InvalidArgumentError("data is missing: give raw, floats or ints");
  }
  const int width = ElementBytes(tensor.dtype());
  if (width == 0) return absl::InvalidArgumentError("raw data needs a dtype");
  const auto [data, size] = elsewhere.value_or(Elsewhere{tensor.raw().data(), tensor.raw().size()});
  const auto bytes = static_cast<int64_t>(size);
  if (bytes % width != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(bytes, " bytes are not whole elements of ", width, " bytes"));
  }
  return vector(data, bytes / width, tensor.dtype());
}

absl::StatusOr<TensorView> Arrange(const v1::Tensor& tensor, std::optional<Elsewhere> elsewhere) {
  absl::StatusOr<TensorView> view = Elements(tensor, elsewhere);
  if (!view.ok()) return view;
  const int64_t elements = view->columns;
  const auto& shape = tensor.shape();
  if (shape.size() > 2) return absl::InvalidArgumentError("shape has more than 2 dimensions");
  view->is_matrix = shape.size() == 2;
  if (view->is_matrix) view->rows = shape[0];
  if (!shape.empty()) view->columns = shape[shape.size() - 1];
  view->row_stride = tensor.has_row_stride() ? tensor.row_stride() : view->columns;
  const auto [least, most] = std::minmax({view->rows, view->columns, view->row_stride});
  if (least < 0 || most > kMaxSize) {
    return absl::InvalidArgumentError("shape and row_stride must be from 0 to 2^31 - 1");
  }
  // Overlapping rows would let a few bytes stand for any amount of work.
  if (view->row_stride < view->columns) {
    return absl::InvalidArgumentError("row_stride is less than the columns");
  }
  if (elements != view->Extent() && elements != view->rows * view->row_stride) {
    return absl::InvalidArgumentError(absl::StrCat("shape ", view->rows, " x ", view->columns,
                                                   " needs ", view->Extent(),
                                                   " elements, but the data holds ", elements));
  }
  return view;
}

}  // namespace

int ElementBytes(v1::DataType dtype) {
  switch (dtype) {
    case v1::DATA_TYPE_F16:
    case v1::DATA_TYPE_BF16:
      return 2;
    case v1::DATA_TYPE_F32:
    case v1::DATA_TYPE_I32:
      return 4;
    case v1::DATA_TYPE_I64:
      return 8;
    default:
      return 0;
  }
}

TensorView TensorView::Rows(int64_t begin, int64_t end) const {
  TensorView part = *this;
  if (begin < end) part.data += begin * row_stride * ElementBytes(dtype);
  part.rows = end - begin;
  part.is_matrix = true;
  return part;
}

TensorView TensorView::Columns(int64_t begin, int64_t end) const {
  TensorView part = *this;
  part.data += begin * ElementBytes(dtype);
  part.columns = end - begin;
  return part;
}

LogitdMatrix TensorView::AsMatrix() const {
  static_assert(v1::DATA_TYPE_F32 - 1 == LOGITD_F32 && v1::DATA_TYPE_F16 - 1 == LOGITD_F16 &&
                v1::DATA_TYPE_BF16 - 1 == LOGITD_BF16);
  return {
      .data = data, .rows = rows, .columns = columns, .row_stride = row_stride, .dtype = dtype - 1};
}

absl::StatusOr<Elsewhere> Within(const std::optional<Elsewhere>& region, const v1::RegionSpan& span,
                                 absl::string_view field) {
  if (!region) {
    return absl::InvalidArgumentError(
        absl::StrCat(field, ": a region can be used only on the connection that opened it"));
  }
  if (span.offset() > region->bytes || span.size() > region->bytes - span.offset()) {
    return absl::InvalidArgumentError(absl::StrCat(field, ": ", span.size(), " bytes at offset ",
                                                   span.offset(), " pass the region's ",
                                                   region->bytes));
  }
  return Elsewhere{static_cast<const char*>(region->data) + span.offset(), span.size()};
}

absl::StatusOr<TensorView> View(const v1::Tensor& tensor, absl::string_view field,
                                std::optional<Elsewhere> elsewhere) {
  absl::StatusOr<TensorView> view = Arrange(tensor, elsewhere);
  if (view.ok()) return view;
  return absl::InvalidArgumentError(absl::StrCat(field, ": ", view.status().message()));
}

v1::Tensor Shaped(const TensorView& view, v1::DataType dtype) {
  v1::Tensor tensor;
  tensor.set_dtype(dtype);
  if (view.is_matrix) tensor.add_shape(view.rows);
  tensor.add_shape(view.columns);
  return tensor;
}

v1::Tensor InRegion(const TensorView& view, uint64_t offset) {
  v1::Tensor tensor = Shaped(view, view.dtype);
  if (view.rows > 1) tensor.set_row_stride(view.row_stride);
  tensor.mutable_region()->set_offset(offset);
  tensor.mutable_region()->set_size(view.Extent() * ElementBytes(view.dtype));
  return tensor;
}

v1::Tensor Pack(const TensorView& view) {
  v1::Tensor tensor = Shaped(view, view.dtype);
  std::string& raw = *tensor.mutable_raw();
  raw.reserve(view.PackedBytes());
  for (int64_t row = 0; row < view.rows && view.columns > 0; ++row) {
    const TensorView line = view.Rows(row, row + 1);
    raw.append(line.data, line.PackedBytes());
  }
  return tensor;
}

v1::Tensor Spell(const TensorView& view) {
  v1::Tensor tensor = Shaped(view, view.IsInteger() ? v1::DATA_TYPE_I32 : v1::DATA_TYPE_F32);
  if (view.IsInteger()) {
    auto& ints = *tensor.mutable_ints()->mutable_values();
    for (int64_t row = 0; row < view.rows; ++row) {
      const auto* line = reinterpret_cast<const int32_t*>(view.Rows(row, row + 1).data);
      ints.Add(line, line + view.columns);
    }
    return tensor;
  }
  const LogitdMatrix matrix = view.AsMatrix();
  auto& floats = *tensor.mutable_floats()->mutable_values();
  for (int64_t row = 0; row < view.rows; ++row) {
    for (int64_t column = 0; column < view.columns; ++column) {
      floats.Add(rules::ElementAt(rules::RowData(matrix, row), matrix.dtype, column));
    }
  }
  return tensor;
}

}  // namespace logitd::wire
