// Lists the few tokens that a mask allows, and moves their logits to and from the row.
//
// Highway includes this once for each target.
#if defined(LOGITD_KERNELS_CPU_LIST_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITD_KERNELS_CPU_LIST_INL_H_
#undef LOGITD_KERNELS_CPU_LIST_INL_H_
#else
#define LOGITD_KERNELS_CPU_LIST_INL_H_
#endif

#include "hwy/highway.h"
#include "kernels/cpu/groups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitd::cpu::HWY_NAMESPACE {

// No branch depends on the mask.
inline int32_t ListLiveGroups(const int32_t* words, int32_t whole_groups,
                              int32_t* HWY_RESTRICT live) {
  const Tag<int32_t> d;
  ptrdiff_t size = 0;
  int32_t group = 0;
  Ints groups = CountingFrom(0);
  for (; group + FloatLanes() <= whole_groups; group += FloatLanes()) {
    Ints low;
    Ints high;
    LoadPairs(d, words + ptrdiff_t{2} * group, low, high);
    const auto any = hn::Ne(hn::Or(low, high), hn::Zero(d));
    size += Append(groups, hn::RebindMask(Tag<float>(), any), live + size);
    groups = hn::Add(groups, hn::Set(d, FloatLanes()));
  }
  for (; group < whole_groups; ++group) {
    live[size] = group;
    size += MaskBitsOf({.mask = words}, group) != 0 ? 1 : 0;
  }
  return static_cast<int32_t>(size);
}

HWY_INLINE void ListBits(uint64_t bits, int32_t first, int32_t* HWY_RESTRICT ids) {
  for (int i = 0; i < kGroupSize; i += FloatLanes()) {
    ids += Append(CountingFrom(first + i), LanesOfBits(Tag<float>(), bits >> i), ids);
  }
}

// Writes kFew tokens of each group whether it has them or not, which spares a branch.
template <int kFew>
HWY_INLINE int32_t ListTokens(const Scores& row, std::span<const int32_t> live, int32_t limit,
                              int32_t* HWY_RESTRICT ids) {
  ptrdiff_t size = 0;
  for (const int32_t group : live) {
    uint64_t bits = MaskBitsOf(row, group);
    const int count = std::popcount(bits);
    if (HWY_LIKELY(count <= kFew)) {
#pragma GCC unroll 8
      for (int i = 0; i < kFew; ++i, bits &= bits - 1) {
        ids[size + i] = group * kGroupSize + std::countr_zero(bits);
        HWY_FENCE;  // Or the compiler packs these into a vector, which is slower.
      }
    } else {
      ListBits(bits, group * kGroupSize, ids + size);
    }
    size += count;
    if (HWY_UNLIKELY(size > limit)) return -1;
  }
  return static_cast<int32_t>(size);
}

inline int32_t ListAllowed(const Scores& shared_row, int32_t limit, int32_t* live_groups,
                           int32_t* ids) {
  const Scores row = shared_row;
  if (row.mask == nullptr) return -1;
  const std::span<const int32_t> live(
      live_groups, ListLiveGroups(row.mask, row.length / kGroupSize, live_groups));
  int32_t size = 0;
  if (std::ssize(live) <= row.groups / 4) {
    size = ListTokens<2>(row, live, limit, ids);
  } else {
    constexpr int kStride = 16;
    int32_t sampled = 0;
    for (size_t i = kStride / 2; i < live.size(); i += kStride) {
      sampled += std::popcount(MaskBitsOf(row, live[i]));
    }
    size = sampled * kStride > limit ? -1 : ListTokens<3>(row, live, limit, ids);
  }

  if (size < 0 || row.length % kGroupSize == 0) return size;
  const uint64_t bits = TailBitsOf(row);
  ListBits(bits, (row.groups - 1) * kGroupSize, ids + size);
  size += std::popcount(bits);
  return size <= limit ? size : -1;
}

// A load for each token is no slower than a gather instruction, and on AMD much faster.
template <typename Bits>
void FetchAs(const void* logits, int32_t dtype, std::span<const int32_t> ids, void* list) {
  const Tag<Bits> d;
  auto* out = static_cast<Bits*>(list);
  for (size_t i = 0; i < kGroupSize; i += hn::Lanes(d)) {
    hn::StoreU(hn::Set(d, static_cast<Bits>(MinusInfinityBits(dtype))), d,
               out + ids.size() / kGroupSize * kGroupSize + i);
  }
#pragma GCC unroll 4
  for (const int32_t id : ids) *out++ = static_cast<const Bits*>(logits)[id];
}

inline void Fetch(const void* logits, int32_t dtype, std::span<const int32_t> ids, void* list) {
  (dtype == LOGITD_F32 ? FetchAs<uint32_t> : FetchAs<uint16_t>)(logits, dtype, ids, list);
}

template <typename Bits>
void ScatterAs(const void* list, std::span<const int32_t> ids, void* logits) {
  const auto* in = static_cast<const Bits*>(list);
  for (const int32_t id : ids) static_cast<Bits*>(logits)[id] = *in++;
}

inline void Scatter(const void* list, int32_t dtype, std::span<const int32_t> ids, void* logits) {
  (dtype == LOGITD_F32 ? ScatterAs<uint32_t> : ScatterAs<uint16_t>)(list, ids, logits);
}

}  // namespace logitd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
