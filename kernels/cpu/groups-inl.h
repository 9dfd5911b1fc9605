// Reads a row group by group, whatever its dtype, mask and patches.
//
// Highway includes this once for each target.
#if defined(LOGITD_KERNELS_CPU_GROUPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITD_KERNELS_CPU_GROUPS_INL_H_
#undef LOGITD_KERNELS_CPU_GROUPS_INL_H_
#else
#define LOGITD_KERNELS_CPU_GROUPS_INL_H_
#endif

#include "hwy/highway.h"
#include "kernels/cpu/loops.h"

HWY_BEFORE_NAMESPACE();
namespace logitd::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// At most 512 bits, so that a group is a whole number of vectors in every dtype.
template <typename T>
using Tag = hn::CappedTag<T, 64 / sizeof(T)>;
using Floats = hn::Vec<Tag<float>>;
using FloatMask = hn::Mask<Tag<float>>;

// For each byte, the positions of its set bits.
alignas(32) inline constexpr auto kSetBits = [] {
  std::array<std::array<int32_t, 8>, 256> table = {};
  for (unsigned byte = 0; byte < table.size(); ++byte) {
    for (unsigned bits = byte, i = 0; bits != 0; bits &= bits - 1) {
      table[byte][i++] = std::countr_zero(bits);
    }
  }
  return table;
}();

HWY_INLINE int32_t FloatLanes() { return static_cast<int32_t>(hn::Lanes(Tag<float>())); }

template <typename D>
HWY_INLINE hn::Mask<D> LanesOfBits(D d, uint64_t bits) {
  return hn::LoadMaskBits(d, reinterpret_cast<const uint8_t*>(&bits));
}

HWY_INLINE uint64_t BitsOfLanes(FloatMask lanes) {
  uint64_t bits = 0;
  hn::StoreMaskBits(Tag<float>(), lanes, reinterpret_cast<uint8_t*>(&bits));
  return bits;
}

HWY_INLINE void WidenF16(const uint16_t* bits, float* HWY_RESTRICT scores) {
  // Where it has no instruction for this, Highway 1.0 turns infinities into finite numbers.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  const Tag<float> d;
  const auto* halves = reinterpret_cast<const hwy::float16_t*>(bits);
  for (int i = 0; i < kGroupSize; i += FloatLanes()) {
    const auto narrow = hn::LoadU(hn::Rebind<hwy::float16_t, Tag<float>>(), halves + i);
    hn::StoreU(hn::PromoteTo(d, narrow), d, scores + i);
  }
#else
  for (int i = 0; i < kGroupSize; ++i) scores[i] = rules::FromF16(bits[i]);
#endif
}

// The group's scores: where they already are, or else in `buffer`.
HWY_INLINE const float* ReadGroup(const Scores& row, int32_t group, float* HWY_RESTRICT buffer) {
  if (row.patches[group] != nullptr) return row.patches[group];
  const ptrdiff_t first = ptrdiff_t{group} * kGroupSize;
  const float* scores = buffer;
  if (row.dtype == LOGITD_F32) {
    scores = static_cast<const float*>(row.data) + first;
  } else if (const uint16_t* bits = static_cast<const uint16_t*>(row.data) + first;
             row.dtype == LOGITD_BF16) {
    for (int i = 0; i < kGroupSize; ++i) buffer[i] = rules::FromBf16(bits[i]);
  } else {
    WidenF16(bits, buffer);
  }
  if (row.mask == nullptr && !row.negated) return scores;

  const Tag<float> d;
  const uint64_t allowed = MaskBitsOf(row, group);
  const Floats sign = hn::Set(d, row.negated ? -0.0F : 0.0F);
  for (int i = 0; i < kGroupSize; i += FloatLanes()) {
    const Floats score = hn::Xor(hn::LoadU(d, scores + i), sign);
    hn::StoreU(hn::IfThenElse(LanesOfBits(d, allowed >> i), score, hn::Set(d, -rules::kInfinity)),
               d, buffer + i);
  }
  return buffer;
}

// A bit for each of 64 values that is at or above the floor.
HWY_INLINE uint64_t BitsAtLeast(const float* values, float floor) {
  const Tag<float> d;
  uint64_t bits = 0;
  for (int i = 0; i < kGroupSize; i += FloatLanes()) {
    bits |= BitsOfLanes(hn::Ge(hn::LoadU(d, values + i), hn::Set(d, floor))) << i;
  }
  return bits;
}

// Calls visit(group, scores) for the groups that reach the floor, in order. The visitor may raise
// it.
template <typename Visitor>
HWY_INLINE void ForEachGroup(const Scores& shared_row, const float& floor, Visitor visit) {
  const Scores row = shared_row;  // No store of the visitor can alias a copy.
  HWY_ALIGN float buffer[kGroupSize];
  for (int32_t first = 0; first < row.groups; first += kGroupSize) {
    for (uint64_t bits = BitsAtLeast(row.maxima + first, floor); bits != 0; bits &= bits - 1) {
      const int32_t group = first + std::countr_zero(bits);
      visit(group, ReadGroup(row, group, buffer));
    }
  }
}

// The chosen lanes first. Without AVX-512, Highway 1.0's Compress copies its table on every call.
template <typename D>
HWY_INLINE hn::Vec<D> ChosenFirst(D d, hn::Vec<D> values, FloatMask chosen) {
  if constexpr (hn::MaxLanes(D()) > kSetBits[0].size()) {
    return hn::Compress(values, hn::RebindMask(d, chosen));
  } else {
    return hn::TableLookupLanes(values,
                                hn::SetTableIndices(d, kSetBits[BitsOfLanes(chosen)].data()));
  }
}

// Writes a whole vector, which is faster on AMD than a compressing store.
HWY_INLINE int32_t Append(Floats values, FloatMask chosen, float* out) {
  const Tag<float> d;
  hn::StoreU(ChosenFirst(d, values, chosen), d, out);
  return static_cast<int32_t>(hn::CountTrue(d, chosen));
}

// Appends the chosen scores, whose IDs count up from `first_id`, and returns the new size.
HWY_INLINE int32_t Append(Floats scores, FloatMask chosen, int32_t first_id, Tokens out,
                          int32_t size) {
  const Tag<int32_t> d;
  const auto ids = hn::Add(hn::Iota(d, 0), hn::Set(d, first_id));
  hn::StoreU(ChosenFirst(d, ids, chosen), d, out.ids + size);
  return size + Append(scores, chosen, out.scores + size);
}

inline void Expand(const Scores& row, int32_t group, float* scores) {
  HWY_ALIGN float buffer[kGroupSize];
  std::memcpy(scores, ReadGroup(row, group, buffer), sizeof(buffer));
}

}  // namespace logitd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
