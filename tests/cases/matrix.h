#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/api/call.h"

namespace logitd::cases {

inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr LogitdDtype kDtypes[] = {LOGITD_F32, LOGITD_F16, LOGITD_BF16};

std::string_view NameOf(LogitdDtype dtype);
inline int64_t SizeOf(LogitdDtype dtype) { return dtype == LOGITD_F32 ? 4 : 2; }

// Rows of one dtype. Copies share their elements.
struct Matrix {
  // Every element starts as NaN. The first lies `misalignment` elements past a 16-byte boundary.
  static Matrix Blank(int64_t rows, int64_t columns, LogitdDtype dtype, int64_t gap = 0,
                      int64_t misalignment = 0);
  static Matrix Of(const std::vector<std::vector<float>>& rows, LogitdDtype dtype = LOGITD_F32);
  // One row in memory, with a stride of 0.
  static Matrix Repeat(const std::vector<float>& row, int64_t rows, LogitdDtype dtype = LOGITD_F32);

  // Both round to nearest, ties to even.
  void Set(int64_t row, int64_t column, float value) const;
  void SetRow(int64_t row, std::span<const float> values) const;

  [[nodiscard]] uint32_t Bits(int64_t row, int64_t column) const;
  [[nodiscard]] float At(int64_t row, int64_t column) const;
  [[nodiscard]] std::vector<float> Row(int64_t row) const;
  [[nodiscard]] Matrix Slice(int64_t first_row, int64_t row_count) const;

  [[nodiscard]] std::byte* Address(int64_t row, int64_t column = 0) const {
    return data + (row * stride + column) * SizeOf(dtype);
  }
  [[nodiscard]] size_t Bytes() const { return ((rows - 1) * stride + columns) * SizeOf(dtype); }
  [[nodiscard]] LogitdMatrix View() const { return {data, rows, columns, stride, dtype}; }

  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;
  LogitdDtype dtype = LOGITD_F32;
  std::byte* data = nullptr;
  std::shared_ptr<std::byte[]> owner;
  bool borrowed = false;  // Calls get this very memory, never a copy. It may be a device's.
};

}  // namespace logitd::cases
