#include "kernels/cpu/drawer.h"

#include <algorithm>
#include <span>

namespace logitd::cpu {

Winner Drawer::Draw(const Row& row, const DrawSetting& draw) {
  return Draw(row, draw, [&](int32_t, float score) { return draw.scale.LogWeight(score); });
}

Winner Drawer::Draw(const Row& row, const DrawSetting& draw, LogWeight log_weight) {
  const Loops& loops = row.loops();
  const size_t capacity = static_cast<size_t>(row.scores().groups) * kGroupSize;
  scores_.Reserve(capacity);
  ids_.Reserve(capacity);
  ceilings_.Reserve(capacity);
  size_ = 0;
  best_ = rules::kLowest;
  row.IsList() ? AdmitList(row, draw) : AdmitByGroup(row, draw);
  if (size_ == 1) return {ids_[0], scores_[0]};

  int32_t* places = finalists_.Reserve(capacity);
  const std::span finalists(
      places, loops.find_finalists({ceilings_.data(), static_cast<size_t>(size_)}, best_, places));
  if (finalists.size() == 1) return {ids_[finalists[0]], scores_[finalists[0]]};
  Winner winner;
  rules::Contender leader = {.key = -static_cast<double>(rules::kInfinity), .token = -1};
  for (const int32_t i : finalists) {
    const rules::Contender contender = {
        .key = log_weight(ids_[i], scores_[i]) + draw.noise.Gumbel(ids_[i]), .token = ids_[i]};
    if (!contender.Beats(leader)) continue;
    leader = contender;
    winner = {ids_[i], scores_[i]};
  }
  return winner;
}

void Drawer::Admit(const Loops& loops, const DrawSetting& draw, int32_t added) {
  if (added == 0) return;
  best_ = std::max(
      best_, loops.bound_tokens({&scores_[size_], &ids_[size_]}, added, draw, &ceilings_[size_]));
  size_ += added;
}

// Goes down from the highest ceiling until the best key so far is above the rest.
void Drawer::AdmitInBands(const Loops& loops, const DrawSetting& draw,
                          std::span<const float> ceilings, float depth, auto gather) {
  const float top = loops.highest(ceilings);
  for (float high = rules::kInfinity; high > best_; depth = 1.25F * depth + 2) {
    const float low = std::max(best_, top - depth);
    Admit(loops, draw, gather(low, high, Tokens{&scores_[size_], &ids_[size_]}));
    high = low;
  }
}

void Drawer::AdmitByGroup(const Row& row, const DrawSetting& draw) {
  constexpr float kFirstBand = 0.5F;
  const Loops& loops = row.loops();
  const Scores& scores = row.scores();
  const int32_t capacity = scores.groups + kGroupSize;
  GroupCeilings groups = {.pairs = pairs_.Reserve(capacity),
                          .noise = group_noise_.Reserve(capacity),
                          .ceilings = group_ceilings_.Reserve(capacity)};
  loops.bound_groups(scores, draw, groups);
  AdmitInBands(loops, draw, {groups.ceilings, 2 * static_cast<size_t>(groups.half)}, kFirstBand,
               [&](float low, float high, Tokens out) {
                 return loops.gather_contenders(scores, draw, groups, low, high, best_, out);
               });
}

// Its group's noise leaves about 64 of any number of tokens, for half the cost of their own.
void Drawer::AdmitList(const Row& row, const DrawSetting& draw) {
  constexpr int32_t kShortList = 160;
  constexpr float kFirstBand = 5;
  const Loops& loops = row.loops();
  const int32_t size =
      loops.gather(row.scores(), draw.cut, INT32_MAX, {scores_.data(), ids_.data()});
  if (size == 1) {
    size_ = 1;  // Wins without any noise.
    return;
  }
  if (size <= kShortList) return Admit(loops, draw, size);

  const Tokens kept = {kept_scores_.Reserve(size), kept_ids_.Reserve(size)};
  std::copy_n(scores_.data(), size, kept.scores);
  std::copy_n(ids_.data(), size, kept.ids);
  const std::span ceilings(group_ceilings_.Reserve(size), size);
  loops.bound_by_group_noise(kept, size, draw, ceilings.data());
  AdmitInBands(loops, draw, ceilings, kFirstBand, [&](float low, float high, Tokens out) {
    return loops.gather_band(kept, ceilings, low, high, out);
  });
}

}  // namespace logitd::cpu
