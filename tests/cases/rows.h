// The kinds of row that samplers meet, and those that break their shortcuts.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "tests/cases/matrix.h"

namespace logitd::cases {

enum class RowKind {
  kZipf,          // Like a model's: exponent 1.1 to 2.5, likely tokens mostly at low IDs.
  kFlat,          // N(0, 1).
  kUniform,       // U(0, 1).
  kEqual,         // One value.
  kAscending,     // Rising with the ID.
  kDescending,    // Falling with the ID.
  kClustered,     // Within one part in 1,000.
  kTies,          // A handful of values.
  kNearlyEmpty,   // 99.9% at -inf.
  kSpiked,        // A few peaks, often in the first or last column, over a heavy floor.
  kSubnormal,     // Zeros of both signs and subnormals.
  kAnyMagnitude,  // Every exponent, up to the largest finite float.
  kInfinite,      // N(0, 1) with some +inf and -inf.
};
inline constexpr int kRowKinds = static_cast<int>(RowKind::kInfinite) + 1;

std::string_view NameOf(RowKind kind);
std::optional<RowKind> RowKindNamed(std::string_view name);

std::vector<float> MakeRow(RowKind kind, int64_t columns, uint64_t seed);

// Dense and aligned, with distinct rows of one kind.
Matrix MakeMatrix(RowKind kind, int64_t rows, int64_t columns, LogitdDtype dtype, uint64_t seed);

// Any dtype, stride and alignment, and rows of every kind. A few hold a NaN or are all -inf.
Matrix RandomMatrix(int64_t rows, int64_t columns, uint64_t seed);

// The words of a bitmask that allows each token with the given probability.
std::vector<int32_t> MakeMask(int64_t words, float density, uint64_t seed);
std::vector<int32_t> MaskOf(int64_t words, const std::vector<int64_t>& tokens);

}  // namespace logitd::cases
