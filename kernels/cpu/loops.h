// The sampler's inner loops, compiled once for each instruction set. All other code is portable.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "kernels/rules/noise.h"
#include "kernels/rules/parameters.h"
#include "kernels/rules/weight.h"

namespace logitd::cpu {

using rules::kGroupSize;

// Loops may read and write this many elements past the end of a scratch array.
inline constexpr int kSlack = kGroupSize;

constexpr int32_t InfinityBits(int32_t dtype) {
  if (dtype == LOGITD_F32) return 0x7F800000;
  return dtype == LOGITD_F16 ? 0x7C00 : 0x7F80;
}

constexpr uint32_t MinusInfinityBits(int32_t dtype) {
  return InfinityBits(dtype) | (dtype == LOGITD_F32 ? 0x80000000U : 0x8000U);
}

// A row, group by group. A forbidden token reads as -inf and one past the end as NaN, which no
// comparison with a floor admits.
//
// A row that allows few tokens is a list instead: just their logits, padded with -inf to whole
// groups. Its length and groups then count slots of the list, not tokens.
struct Scores {
  const void* data = nullptr;
  int32_t dtype = LOGITD_F32;
  int32_t length = 0;
  int32_t groups = 0;
  const int32_t* mask = nullptr;  // Optional; covers `length` tokens.
  const int32_t* ids = nullptr;   // Only of a list: the token in each slot, ascending.
  bool negated = false;           // Only without a mask.
  // By group: null, or scores to use instead. A last group that is not whole or padded has them.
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

// The arguments of rules::EditedScore, for many tokens.
struct Edits {
  static constexpr size_t kSize = 64;

  std::array<float, kSize> scores;
  std::array<float, kSize> biases;
  std::array<uint32_t, kSize> seen;
  std::array<uint32_t, kSize> counts;
};

struct Summary {
  float highest;
  bool has_nan;  // At an allowed token, which then counts as forbidden.
};

struct SplitSizes {
  int32_t higher;
  int32_t lower;
};

struct WeightSums {
  uint64_t weight;
  uint64_t surprise;
};

struct BandWeights {
  uint64_t total;
  uint64_t above;  // Of the scores above the band.
  int32_t size;    // Of the band.
};

// In units of the top weight. The true sums lie between these over `error`, and these.
struct RoughWeights {
  double above = 0;
  double rest = 0;
  double error = 1;

  [[nodiscard]] RoughWeights Plus(const RoughWeights& more) const {
    return {above + more.above, rest + more.rest, rules::Max(error, more.error)};
  }
};

// Which tokens to weigh roughly, and which of them count as above.
struct RoughSetting {
  float highest;
  float temperature;
  float floor;
  float score;
  bool fine;  // Errs by 0.2% instead of 6%, and takes half as long again.

  [[nodiscard]] bool IsInRange() const {
    return highest < rules::kInfinity && temperature >= 0x1p-60F && temperature <= 0x1p60F;
  }
};

// The pairs of groups that hold a kept token. A ceiling is an upper bound on (z + g) / ln 2.
struct GroupCeilings {
  int32_t* pairs;
  // For the even group of each pair, and `half` further on for the odd one.
  float* noise;  // The bound on g / ln 2 alone.
  float* ceilings;
  int32_t half;
};

struct DrawSetting {
  rules::Scale scale;
  float cut;
  rules::Noise noise;
  float slack = 0;  // How far z / ln 2 may lie below the scale's.
};

inline constexpr float kResidualSlack = 0.1F;

struct Loops {
  int64_t target;  // Highway's.
  size_t few;

  // Between a row and its list.

  // Those of a bitmask's first groups that have any bit.
  int32_t (*list_live_groups)(const int32_t* words, int32_t groups, int32_t* live);
  // The tokens that a mask allows, ascending. Gives up with -1 if they seem to be over `limit`.
  int32_t (*list_allowed)(const int32_t* mask, int32_t length, int32_t limit, int32_t* ids);
  void (*fetch)(const void* logits, int32_t dtype, std::span<const int32_t> ids, void* list);
  void (*scatter)(const void* list, int32_t dtype, std::span<const int32_t> ids, void* logits);

  // Over a row. Those with a floor see only the scores at or above it, and skip other groups.

  Summary (*summarize)(const Scores& row, std::span<const int32_t> patched_groups, float* maxima);
  void (*expand)(const Scores& row, int32_t group, float* scores);
  // The lowest token, or -1.
  int32_t (*find)(const Scores& row, float floor);
  // May stop once it has `enough`.
  int32_t (*count)(const Scores& row, float floor, int32_t enough);
  // Once it has `enough`, it may leave out further scores equal to the floor.
  int32_t (*gather)(const Scores& row, float floor, int32_t enough, Tokens out);
  // The highest score at each position within the groups, whether it reaches the floor or not.
  void (*fold_groups)(const Scores& row, float floor, float* maxima);
  uint64_t (*weigh)(const Scores& row, const rules::Scale& scale, float floor);
  // Also gathers the scores in [low, high], where `low` is at least the floor.
  BandWeights (*weigh_around)(const Scores& row, const rules::Scale& scale, float floor, float low,
                              float high, float* band);
  // In the groups whose maximum is in [low, high).
  RoughWeights (*weigh_roughly)(const Scores& row, const RoughSetting& setting, float low,
                                float high);
  WeightSums (*weigh_surprise)(const Scores& row, const rules::Scale& scale, float floor);

  // Over scratch arrays.

  void (*edit)(Edits& edits, const rules::Penalties& penalties);
  // Ignores NaN; -inf if there is nothing else.
  float (*highest)(std::span<const float> scores);
  uint64_t (*weigh_array)(std::span<const float> scores, const rules::Scale& scale, float floor);
  // The k-th highest of at most `few` scores, for k >= 1; -inf if there are fewer.
  float (*kth_of_few)(std::span<const float> scores, int32_t k);
  // Drops scores equal to the pivot. Either output may be the input.
  SplitSizes (*split)(std::span<const float> scores, float pivot, float* higher, float* lower);
  // The rules::RankKey of the tokens above the cut, and the IDs of those at it. Spoils `tokens`.
  int32_t (*keys_above)(Tokens tokens, int32_t size, float cut, int32_t* ties, int32_t& tie_count,
                        uint64_t* keys);

  // The draw.

  void (*bound_groups)(const Scores& row, const DrawSetting& draw, GroupCeilings& out);
  // From the groups with a ceiling in [low, high), the kept tokens that might reach `best`.
  int32_t (*gather_contenders)(const Scores& row, const DrawSetting& draw,
                               const GroupCeilings& groups, float low, float high, float best,
                               Tokens out);
  // The same two steps for the tokens of a long list, each taken as a group.
  void (*bound_by_group_noise)(Tokens tokens, int32_t size, const DrawSetting& draw,
                               float* ceilings);
  int32_t (*gather_band)(Tokens tokens, std::span<const float> ceilings, float low, float high,
                         Tokens out);
  // Returns a number that one of their keys is sure to reach.
  float (*bound_tokens)(Tokens tokens, int32_t size, const DrawSetting& draw, float* ceilings);
  // The places of the ceilings that reach `best`.
  int32_t (*find_finalists)(std::span<const float> ceilings, float best, int32_t* places);

  // Whole rows of output, slot by slot. All write -inf from the row's end up to `columns`.

  // For a row that is no list and needs no cut, nor a summary.
  LogitdRowStatus (*write_allowed)(const Scores& row, int32_t columns, void* logits);
  void (*write_kept)(const Scores& row, float cut, int32_t columns, void* logits);
  void (*write_logprobs)(const Scores& row, const rules::Scale& scale, float cut, double log_total,
                         int32_t columns, float* logprobs);

  // Verify.

  bool (*are_probabilities)(const Scores& q);
  // By slot, which `q` shares: ln(p - q), too high by up to kResidualSlack * ln 2; else -inf.
  void (*bound_residuals)(const Scores& row, const rules::Scale& scale, float cut,
                          uint64_t kept_weight, const Scores& q, float* bounds);
};

// For the best instruction set of this CPU.
const Loops& BestLoops();
const char* BestInstructionSet();

}  // namespace logitd::cpu
