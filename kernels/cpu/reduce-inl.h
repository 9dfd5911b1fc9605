// Finds, counts, gathers and splits scores.
//
// Highway includes this once for each target.
#if defined(LOGITD_KERNELS_CPU_REDUCE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITD_KERNELS_CPU_REDUCE_INL_H_
#undef LOGITD_KERNELS_CPU_REDUCE_INL_H_
#else
#define LOGITD_KERNELS_CPU_REDUCE_INL_H_
#endif

#include "hwy/highway.h"
#include "kernels/cpu/groups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitd::cpu::HWY_NAMESPACE {

inline int32_t Find(const Scores& row, float floor) {
  HWY_ALIGN float buffer[kGroupSize];
  for (int32_t first = 0; first < row.groups; first += kGroupSize) {
    const uint64_t groups = BitsAtLeast(row.maxima + first, floor);
    if (groups == 0) continue;
    const int32_t group = first + std::countr_zero(groups);
    const uint64_t slots = BitsAtLeast(ReadGroup(row, group, buffer), floor);
    return slots != 0 ? TokenAt(row, group * kGroupSize + std::countr_zero(slots)) : -1;
  }
  return -1;
}

inline int32_t Count(const Scores& row, float floor, int32_t enough) {
  int32_t count = 0;
  ForEachChosenGroup(
      row,
      [&](const float* maxima) HWY_ATTR { return count < enough ? BitsAtLeast(maxima, floor) : 0; },
      [&](int32_t /*group*/, const float* scores)
          HWY_ATTR { count += std::popcount(BitsAtLeast(scores, floor)); });
  return count;
}

// For so few slots, choosing groups by their maxima would take longer than it saves.
HWY_INLINE int32_t GatherFromShortList(const Scores& row, float floor, Tokens out) {
  const Tag<float> d;
  HWY_ALIGN float buffer[kGroupSize];
  int32_t size = 0;
  for (int32_t first = 0; first < row.length; first += kGroupSize) {
    const float* scores = ReadGroup(row, first / kGroupSize, buffer);
    const int32_t slots = rules::Min(row.length - first, kGroupSize);
    for (int32_t i = 0; i < slots; i += FloatLanes()) {
      const Floats score = hn::LoadU(d, scores + i);
      size = Append(score, TokensFrom(row, first + i), hn::Ge(score, hn::Set(d, floor)), out, size);
    }
  }
  return size;
}

inline int32_t Gather(const Scores& shared_row, float floor, int32_t enough, Tokens out) {
  if (shared_row.ids != nullptr && shared_row.groups <= 2) {
    return GatherFromShortList(shared_row, floor, out);
  }
  const Scores row = shared_row;
  int32_t size = 0;
  const float above_floor = rules::NextAbove(floor);
  ForEachGroup(row, floor, [&](int32_t group, const float* scores) HWY_ATTR {
    size = AppendSlots(row, group, scores, BitsAtLeast(scores, floor), out, size);
    if (HWY_UNLIKELY(size >= enough)) {
      HWY_FENCE;  // As a select, this would make each group wait for the one before.
      floor = above_floor;
    }
  });
  return size;
}

inline void FoldGroups(const Scores& row, float floor, float* out) {
  const Tag<float> d;
  HWY_ALIGN float maxima[kGroupSize];
  for (float& maximum : maxima) maximum = -rules::kInfinity;
  ForEachGroup(row, floor, [&](int32_t /*group*/, const float* scores) HWY_ATTR {
    for (int i = 0; i < kGroupSize; i += FloatLanes()) {
      const Floats score = hn::LoadU(d, scores + i);
      const Floats maximum = hn::Load(d, maxima + i);
      hn::Store(hn::IfThenElse(hn::Gt(score, maximum), score, maximum), d, maxima + i);
    }
  });
  std::memcpy(out, maxima, sizeof(maxima));
}

inline int32_t KeysAbove(Tokens tokens, int32_t size, float cut, int32_t* HWY_RESTRICT ties,
                         int32_t& tie_count, uint64_t* HWY_RESTRICT keys) {
  const Tag<float> d;
  int32_t above = 0;
  int32_t tied = 0;
  for (int32_t i = 0; i < size; i += FloatLanes()) {
    const Floats scores = hn::LoadU(d, tokens.scores + i);
    const Ints ids = hn::LoadU(Tag<int32_t>(), tokens.ids + i);
    const FloatMask counts = hn::FirstN(d, rules::Min(size - i, FloatLanes()));
    tied += Append(ids, hn::And(counts, hn::Eq(scores, hn::Set(d, cut))), ties + tied);
    above = Append(scores, ids, hn::And(counts, hn::Gt(scores, hn::Set(d, cut))), tokens, above);
  }
  for (int32_t i = 0; i < above; ++i) keys[i] = rules::RankKey(tokens.scores[i], tokens.ids[i]);
  tie_count = tied;
  return above;
}

inline float Highest(std::span<const float> scores) {
  const Tag<float> d;
  const Floats none = hn::Set(d, -rules::kInfinity);
  const auto admit = [&](size_t i, Floats highest) HWY_ATTR {
    const Floats score = hn::LoadU(d, scores.data() + i);
    return hn::Max(highest, hn::IfThenElse(hn::IsNaN(score), none, score));
  };
  const size_t lanes = hn::Lanes(d);
  Floats highest = none;
  size_t i = 0;
  for (; i + 2 * lanes <= scores.size(); i += 2 * lanes) {
    highest = hn::Max(highest, admit(i, admit(i + lanes, none)));
  }
  for (; i < scores.size(); i += lanes) {
    highest = hn::IfThenElse(hn::FirstN(d, scores.size() - i), admit(i, highest), highest);
  }
  return hn::GetLane(hn::MaxOfLanes(d, highest));
}

inline constexpr int32_t kFewScores = 4 * hn::MaxLanes(Tag<float>());

inline float KthOfFew(std::span<const float> scores, int32_t k) {
  const Tag<float> d;
  const Tag<int32_t> di;
  const Floats none = hn::Set(d, -rules::kInfinity);
  const int32_t lanes = FloatLanes();
  HWY_ALIGN int32_t at_least[kFewScores] = {};
  for (const float other : scores) {
    for (int32_t i = 0; i < kFewScores; i += lanes) {
      const auto reaches =
          hn::RebindMask(di, hn::Ge(hn::Set(d, other), hn::LoadU(d, scores.data() + i)));
      const Ints count = hn::Load(di, at_least + i);
      hn::Store(hn::IfThenElse(reaches, hn::Add(count, hn::Set(di, 1)), count), di, at_least + i);
    }
  }
  // Whatever lies past the end is at most the k-th score if k scores reach it, so does no harm.
  Floats kth = none;
  for (int32_t i = 0; i < kFewScores; i += lanes) {
    const auto enough = hn::RebindMask(d, hn::Gt(hn::Load(di, at_least + i), hn::Set(di, k - 1)));
    kth = hn::Max(kth, hn::IfThenElse(enough, hn::LoadU(d, scores.data() + i), none));
  }
  return hn::GetLane(hn::MaxOfLanes(d, kth));
}

inline SplitSizes Split(std::span<const float> scores, float pivot, float* higher, float* lower) {
  const Tag<float> d;
  const Floats pivots = hn::Set(d, pivot);
  SplitSizes sizes = {0, 0};
  const auto split = [&](Floats score) HWY_ATTR {
    sizes.higher += Append(score, hn::Gt(score, pivots), higher + sizes.higher);
    sizes.lower += Append(score, hn::Lt(score, pivots), lower + sizes.lower);
  };
  size_t i = 0;
  for (; i + hn::Lanes(d) <= scores.size(); i += hn::Lanes(d)) {
    split(hn::LoadU(d, scores.data() + i));
  }
  split(hn::IfThenElse(hn::FirstN(d, scores.size() - i), hn::LoadU(d, scores.data() + i), pivots));
  return sizes;
}

}  // namespace logitd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
