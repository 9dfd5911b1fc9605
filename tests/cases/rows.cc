#include "tests/cases/rows.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

#include "tests/cases/random.h"

namespace logitd::cases {
namespace {

constexpr std::string_view kNames[kRowKinds] = {
    "zipf", "flat",         "uniform", "equal",     "ascending",     "descending", "clustered",
    "ties", "nearly_empty", "spiked",  "subnormal", "any_magnitude", "infinite"};

float AnyFinite(Random& random) {
  const auto value = std::bit_cast<float>(static_cast<uint32_t>(random.Bits()));
  return std::isfinite(value) ? value : std::copysign(FLT_MAX, value);
}

}  // namespace

std::string_view NameOf(RowKind kind) { return kNames[static_cast<int>(kind)]; }

std::optional<RowKind> RowKindNamed(std::string_view name) {
  const auto* found = std::find(std::begin(kNames), std::end(kNames), name);
  if (found == std::end(kNames)) return std::nullopt;
  return static_cast<RowKind>(found - std::begin(kNames));
}

std::vector<float> MakeRow(RowKind kind, int64_t columns, uint64_t seed) {
  Random random(seed);
  std::vector<float> row(columns);
  const auto fill = [&](auto value_at) {
    for (int64_t id = 0; id < columns; ++id) row[id] = value_at(static_cast<float>(id));
  };
  const auto scatter = [&](int64_t count, auto value) {
    while (count-- > 0) row[random.Below(columns)] = value();
  };
  const float level = random.Uniform(-20, 20);
  const float step = 16.0F / static_cast<float>(columns);
  switch (kind) {
    case RowKind::kZipf: {
      const float exponent = random.Uniform(1.1F, 2.5F);
      fill([&](float id) { return 15 - exponent * std::log(id + 1) + 0.5F * random.Normal(); });
      for (int64_t rank = 0; rank < std::min<int64_t>(columns, 256); ++rank) {
        std::swap(row[rank], row[random.AnySize(columns) - 1]);
      }
      break;
    }
    case RowKind::kFlat:
      fill([&](float) { return random.Normal(); });
      break;
    case RowKind::kUniform:
      fill([&](float) { return random.Unit(); });
      break;
    case RowKind::kEqual:
      fill([&](float) { return level; });
      break;
    case RowKind::kAscending:
      fill([&](float id) { return id * step - 8; });
      break;
    case RowKind::kDescending:
      fill([&](float id) { return 8 - id * step; });
      break;
    case RowKind::kClustered:
      fill([&](float) { return level * (1 + 1e-3F * random.Unit()); });
      break;
    case RowKind::kTies: {
      const auto values = static_cast<float>(random.Between(2, 9));
      fill([&](float) { return std::floor(values * random.Unit()) - 2; });
      break;
    }
    case RowKind::kNearlyEmpty:
      fill([](float) { return -kInf; });
      scatter(1 + columns / 1000, [&] { return 2 * random.Normal(); });
      break;
    case RowKind::kSpiked: {
      const float peak = level + std::log(static_cast<float>(columns)) + random.Uniform(-2, 16);
      fill([&](float) { return level + random.Unit(); });
      scatter(random.AnySize(80), [&] { return peak - static_cast<float>(random.Below(4)); });
      if (random.Chance(0.5F)) row[random.Chance(0.3F) ? 0 : columns - 1] = peak;
      break;
    }
    case RowKind::kSubnormal: {
      const float unit = random.OneOf({0.0F, 0x1p-149F, 0x1p-133F, 0x1p-24F});
      fill([&](float) { return unit * static_cast<float>(random.Between(-6, 6)); });
      break;
    }
    case RowKind::kAnyMagnitude:
      fill([&](float) { return AnyFinite(random); });
      break;
    case RowKind::kInfinite:
      fill([&](float) { return random.Chance(0.3F) ? -kInf : random.Normal(); });
      scatter(random.AnySize(columns), [] { return kInf; });
      break;
  }
  return row;
}

Matrix MakeMatrix(RowKind kind, int64_t rows, int64_t columns, LogitdDtype dtype, uint64_t seed) {
  Random random(seed);
  Matrix matrix = Matrix::Blank(rows, columns, dtype);
  for (int64_t row = 0; row < rows; ++row) {
    matrix.SetRow(row, MakeRow(kind, columns, random.Bits()));
  }
  return matrix;
}

Matrix RandomMatrix(int64_t rows, int64_t columns, uint64_t seed) {
  Random random(seed);
  const LogitdDtype dtype = kDtypes[random.Below(3)];
  const int64_t gap = random.Chance(0.5F) ? 0 : random.Below(20);
  const int64_t misalignment = random.Chance(0.5F) ? 0 : random.Below(16 / SizeOf(dtype));
  Matrix matrix = Matrix::Blank(rows, columns, dtype, gap, misalignment);
  for (int64_t row = 0; row < rows; ++row) {
    auto kind = static_cast<RowKind>(random.Below(kRowKinds));
    if (random.Chance(0.3F)) kind = random.OneOf({RowKind::kZipf, RowKind::kFlat});
    std::vector<float> values = MakeRow(kind, columns, random.Bits());
    if (random.Chance(0.01F)) std::fill(values.begin(), values.end(), -kInf);
    if (random.Chance(0.04F)) values[random.Below(columns)] = random.OneOf({kNan, -kNan});
    matrix.SetRow(row, values);
  }
  return matrix;
}

std::vector<int32_t> MakeMask(int64_t words, float density, uint64_t seed) {
  Random random(seed);
  std::vector<int32_t> mask(words, density >= 1 ? -1 : 0);
  if (density <= 0 || density >= 1) return mask;
  if (density == 0.5F) {
    for (int32_t& word : mask) word = static_cast<int32_t>(random.Bits());
    return mask;
  }
  // Jumps from one bit of the rarer value to the next.
  const double rate = -std::log1p(-std::min(density, 1 - density));
  const auto jump = [&] { return static_cast<int64_t>(-std::log(1 - random.Unit()) / rate); };
  for (int64_t bit = jump(); bit < words * 32; bit += 1 + jump()) mask[bit / 32] |= 1 << (bit % 32);
  if (density > 0.5F) {
    for (int32_t& word : mask) word = ~word;
  }
  return mask;
}

std::vector<int32_t> MaskOf(int64_t words, const std::vector<int64_t>& tokens) {
  std::vector<int32_t> mask(words);
  for (const int64_t token : tokens) mask[token / 32] |= 1 << (token % 32);
  return mask;
}

}  // namespace logitd::cases
