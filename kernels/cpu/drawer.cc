#include "kernels/cpu/drawer.h"

#include <algorithm>
#include <span>

namespace logitd::cpu {

int32_t Drawer::Draw(const Row& row, const DrawSetting& draw) {
  return Draw(row, draw, [&](int32_t, float score) { return draw.scale.LogWeight(score); });
}

// Visits the groups in bands of falling ceilings, until the best key so far is above the rest.
int32_t Drawer::Draw(const Row& row, const DrawSetting& draw, LogWeight log_weight) {
  constexpr float kFirstBand = 0.5F;
  const Loops& loops = row.loops();
  const Scores& scores = row.scores();
  GroupCeilings groups = {.pairs = pairs_.Reserve(scores.groups),
                          .noise = group_noise_.Reserve(scores.groups),
                          .ceilings = group_ceilings_.Reserve(scores.groups)};
  loops.bound_groups(scores, draw, groups);
  const size_t capacity = static_cast<size_t>(groups.size) * kGroupSize;
  const Tokens tokens = {scores_.Reserve(capacity), ids_.Reserve(capacity)};
  float* ceilings = ceilings_.Reserve(capacity);

  rules::Contender winner = {.key = -static_cast<double>(rules::kInfinity), .token = -1};
  float best = rules::kLowest;  // The winner's key, in the units of a ceiling.
  const auto challenge = [&](int32_t i) {
    if (!(ceilings[i] >= best)) return;
    const int32_t token = tokens.ids[i];
    const rules::Contender contender = {
        .key = log_weight(token, tokens.scores[i]) + draw.noise.Gumbel(token), .token = token};
    if (!contender.Beats(winner)) return;
    winner = contender;
    best = static_cast<float>(winner.key / rules::kLn2);
  };

  const float top = loops.highest({groups.ceilings, static_cast<size_t>(groups.size)});
  float high = rules::kInfinity;
  for (float depth = kFirstBand; high > best; depth = 1.25F * depth + 1) {
    const float low = std::max(best, top - depth);
    const int32_t size = loops.gather_contenders(scores, draw, groups, low, high, best, tokens);
    high = low;
    if (size == 0) continue;
    loops.bound_tokens(tokens, size, draw, ceilings);
    const float likeliest = loops.highest({ceilings, static_cast<size_t>(size)});
    if (likeliest < best) continue;
    const auto first =
        static_cast<int32_t>(std::find(ceilings, ceilings + size - 1, likeliest) - ceilings);
    challenge(first);
    for (int32_t i = 0; i < size; ++i) {
      if (i != first) challenge(i);
    }
  }
  return winner.token;
}

}  // namespace logitd::cpu
