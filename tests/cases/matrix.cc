#include "tests/cases/matrix.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace logitd::cases {
namespace {

uint16_t ToBf16(float value) {
  if (std::isnan(value)) return 0x7FC0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

uint16_t ToF16(float value) {
  if (std::isnan(value)) return 0x7E00;
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::fabs(value);
  if (size >= 65520.0F) return sign | 0x7C00;
  // Floats next to 0.5 are 2^-24 apart, as f16's subnormals are.
  if (size < 0x1p-14F) return sign | (std::bit_cast<uint32_t>(size + 0.5F) & 0xFFFF);
  const auto bits = std::bit_cast<uint32_t>(size);
  return sign | (((bits + 0xFFF + ((bits >> 13) & 1)) >> 13) - (112 << 10));
}

float FromF16(uint32_t bits) {
  const uint32_t magnitude = bits & 0x7FFF;
  float size = std::bit_cast<float>((magnitude + (112 << 10)) << 13);
  if (magnitude < 0x400) size = static_cast<float>(magnitude) * 0x1p-24F;
  if (magnitude >= 0x7C00) size = magnitude == 0x7C00 ? kInf : kNan;
  return bits == magnitude ? size : -size;
}

}  // namespace

std::string_view NameOf(LogitdDtype dtype) {
  if (dtype == LOGITD_F32) return "f32";
  return dtype == LOGITD_F16 ? "f16" : "bf16";
}

Matrix Matrix::Blank(int64_t rows, int64_t columns, LogitdDtype dtype, int64_t gap,
                     int64_t misalignment) {
  Matrix matrix{.rows = rows, .columns = columns, .stride = columns + gap, .dtype = dtype};
  const size_t lead = misalignment * SizeOf(dtype);
  const size_t bytes = lead + (rows > 0 ? matrix.Bytes() : 0);
  matrix.owner.reset(new std::byte[bytes]);
  std::memset(matrix.owner.get(), 0xFF, bytes);
  matrix.data = matrix.owner.get() + lead;
  return matrix;
}

Matrix Matrix::Of(const std::vector<std::vector<float>>& rows, LogitdDtype dtype) {
  Matrix matrix = Blank(std::ssize(rows), std::ssize(rows[0]), dtype);
  for (int64_t row = 0; row < matrix.rows; ++row) matrix.SetRow(row, rows[row]);
  return matrix;
}

Matrix Matrix::Repeat(const std::vector<float>& row, int64_t rows, LogitdDtype dtype) {
  Matrix matrix = Of({row}, dtype);
  matrix.rows = rows;
  matrix.stride = 0;
  return matrix;
}

void Matrix::Set(int64_t row, int64_t column, float value) const {
  if (dtype == LOGITD_F32) {
    std::memcpy(Address(row, column), &value, sizeof(value));
  } else {
    const uint16_t bits = dtype == LOGITD_F16 ? ToF16(value) : ToBf16(value);
    std::memcpy(Address(row, column), &bits, sizeof(bits));
  }
}

void Matrix::SetRow(int64_t row, std::span<const float> values) const {
  if (dtype == LOGITD_F32) {
    std::memcpy(Address(row), values.data(), values.size_bytes());
    return;
  }
  for (int64_t column = 0; column < std::ssize(values); ++column) Set(row, column, values[column]);
}

uint32_t Matrix::Bits(int64_t row, int64_t column) const {
  if (dtype == LOGITD_F32) return *reinterpret_cast<const uint32_t*>(Address(row, column));
  return *reinterpret_cast<const uint16_t*>(Address(row, column));
}

float Matrix::At(int64_t row, int64_t column) const {
  const uint32_t bits = Bits(row, column);
  if (dtype == LOGITD_F16) return FromF16(bits);
  return std::bit_cast<float>(dtype == LOGITD_F32 ? bits : bits << 16);
}

std::vector<float> Matrix::Row(int64_t row) const {
  std::vector<float> values(columns);
  for (int64_t column = 0; column < columns; ++column) values[column] = At(row, column);
  return values;
}

Matrix Matrix::Slice(int64_t first_row, int64_t row_count) const {
  Matrix slice = *this;
  slice.data = Address(first_row);
  slice.rows = row_count;
  return slice;
}

}  // namespace logitd::cases
