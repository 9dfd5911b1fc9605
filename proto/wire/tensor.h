// Reads and writes the Tensor message.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/api/call.h"
#include "logitd/v1/tensor.pb.h"

namespace logitd::wire {

// 0 for a type that is not known.
int ElementBytes(v1::DataType dtype);

// Elements that lie elsewhere, with a shape that is known to fit them. A vector has one row.
struct TensorView {
  const char* data = nullptr;
  v1::DataType dtype = v1::DATA_TYPE_UNSPECIFIED;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;
  bool is_matrix = false;

  [[nodiscard]] bool IsInteger() const {
    return dtype == v1::DATA_TYPE_I32 || dtype == v1::DATA_TYPE_I64;
  }
  // The elements from the first to the last, gaps included.
  [[nodiscard]] int64_t Extent() const { return rows == 0 ? 0 : (rows - 1) * row_stride + columns; }
  [[nodiscard]] int64_t PackedBytes() const { return rows * columns * ElementBytes(dtype); }
  [[nodiscard]] TensorView Rows(int64_t begin, int64_t end) const;
  [[nodiscard]] TensorView Columns(int64_t begin, int64_t end) const;
  // Of a view that is not of integers.
  [[nodiscard]] LogitdMatrix AsMatrix() const;
};

// The bytes of a tensor that does not hold them itself.
struct Elsewhere {
  const void* data;
  size_t bytes;
};

// INVALID_ARGUMENT, naming `field`, unless the request has a region and the span lies in it.
absl::StatusOr<Elsewhere> Within(const std::optional<Elsewhere>& region, const v1::RegionSpan& span,
                                 absl::string_view field);

// INVALID_ARGUMENT, naming `field`, unless the shape and the data agree.
absl::StatusOr<TensorView> View(const v1::Tensor& tensor, absl::string_view field,
                                std::optional<Elsewhere> elsewhere = std::nullopt);

// A tensor with the view's shape and no data.
v1::Tensor Shaped(const TensorView& view, v1::DataType dtype);

// A tensor whose elements, laid out as the view's, start at `offset` in a region.
v1::Tensor InRegion(const TensorView& view, uint64_t offset);

// Copies the elements into a `raw` tensor without gaps.
v1::Tensor Pack(const TensorView& view);

// Copies F32, F16 or BF16 elements into `floats`, and I32 ones into `ints`.
v1::Tensor Spell(const TensorView& view);

}  // namespace logitd::wire
