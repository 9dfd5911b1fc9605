// The sampler's inner loops, compiled once for each instruction set. All other code is portable.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "kernels/rules/noise.h"
#include "kernels/rules/weight.h"

namespace logitd::cpu {

using rules::kGroupSize;

// Loops may read and write this many elements past the end of a scratch array.
inline constexpr int kSlack = kGroupSize;

constexpr int32_t InfinityBits(int32_t dtype) {
  if (dtype == LOGITD_F32) return 0x7F800000;
  return dtype == LOGITD_F16 ? 0x7C00 : 0x7F80;
}

// A row, group by group. A forbidden token reads as -inf and one past the end as NaN, which no
// comparison with a floor admits.
struct Scores {
  const void* data = nullptr;
  int32_t dtype = LOGITD_F32;
  int32_t length = 0;
  int32_t groups = 0;
  const int32_t* mask = nullptr;  // Optional; covers `length` tokens.
  bool negated = false;
  // By group: null, or scores to use instead. A last group that is not whole always has them.
  const float* const* patches = nullptr;
  const float* maxima = nullptr;  // By group, and NaN for kSlack more.
};

// A bit for each token of a whole group that the mask allows.
[[gnu::always_inline]] inline uint64_t MaskBitsOf(const Scores& row, int32_t group) {
  uint64_t bits = ~uint64_t{0};
  if (row.mask != nullptr) std::memcpy(&bits, row.mask + ptrdiff_t{2} * group, sizeof(bits));
  return bits;
}

// Scores with their tokens, in the order of the row.
struct Tokens {
  float* scores;
  int32_t* ids;
};

struct SplitSizes {
  int32_t higher;
  int32_t lower;
};

struct WeightSums {
  uint64_t weight;
  uint64_t surprise;
};

// In units of the top weight, and too high by a factor between 1 and kRoughError, rounding aside.
struct RoughWeights {
  double above;
  double rest;
};
inline constexpr double kRoughError = 1.0615;

// The pairs of groups that hold a kept token. A ceiling is an upper bound on (z + g) / ln 2.
struct GroupCeilings {
  int32_t* pairs;
  // Two values for each pair.
  float* noise;  // The bound on g / ln 2 alone.
  float* ceilings;
  int32_t size;  // In groups.
};

struct DrawSetting {
  rules::Scale scale;
  float cut;
  rules::Noise noise;
};

struct Loops {
  int64_t target;  // Highway's.

  // Over a row. Those with a floor see only the scores at or above it, and skip other groups.

  // The maxima of the whole groups, patches aside. False if a NaN is in the way.
  bool (*summarize)(const Scores& row, float* maxima);
  void (*expand)(const Scores& row, int32_t group, float* scores);
  int32_t (*count)(const Scores& row, float floor);
  // Once it has `enough`, it leaves out further scores equal to the floor.
  int32_t (*gather)(const Scores& row, float floor, int32_t enough, Tokens out);
  uint64_t (*weigh)(const Scores& row, const rules::Scale& scale, float floor);
  // On both sides of `score`, in the groups that reach `group_floor`.
  RoughWeights (*weigh_roughly)(const Scores& row, const rules::Scale& scale, float floor,
                                float group_floor, float score);
  WeightSums (*weigh_surprise)(const Scores& row, const rules::Scale& scale, float floor);

  // Over scratch arrays.

  // Ignores NaN; -inf if there is nothing else.
  float (*highest)(std::span<const float> scores);
  uint64_t (*weigh_array)(std::span<const float> scores, const rules::Scale& scale, float floor);
  // Drops scores equal to the pivot. Either output may be the input.
  SplitSizes (*split)(std::span<const float> scores, float pivot, float* higher, float* lower);

  // The draw.

  void (*bound_groups)(const Scores& row, const DrawSetting& draw, GroupCeilings& out);
  // From the groups with a ceiling in [low, high), the kept tokens that might reach `best`.
  int32_t (*gather_contenders)(const Scores& row, const DrawSetting& draw,
                               const GroupCeilings& groups, float low, float high, float best,
                               Tokens out);
  void (*bound_tokens)(Tokens tokens, int32_t size, const DrawSetting& draw, float* ceilings);

  // Whole rows of output.

  // Both write -inf from the row's end up to `columns`.
  void (*write_kept)(const Scores& row, float cut, int32_t columns, void* logits);
  void (*write_logprobs)(const Scores& row, const rules::Scale& scale, float cut, double log_total,
                         int32_t columns, float* logprobs);
  // Upper bounds on ln(p - q), -inf where p <= q, for q.groups groups. False if a q is invalid.
  bool (*bound_residuals)(const Scores& row, const rules::Scale& scale, float cut,
                          uint64_t kept_weight, const Scores& q, float* bounds);
};

// For the best instruction set of this CPU.
const Loops& BestLoops();
const char* BestInstructionSet();

}  // namespace logitd::cpu
