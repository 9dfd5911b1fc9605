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

HWY_INLINE int32_t FloatLanes() { return static_cast<int32_t>(hn::Lanes(Tag<float>())); }

HWY_INLINE uint64_t MaskBitsOf(const Scores& row, int32_t group) {
  uint64_t bits = ~uint64_t{0};
  if (row.mask != nullptr) std::memcpy(&bits, row.mask + ptrdiff_t{2} * group, sizeof(bits));
  return bits;
}

template <typename D>
HWY_INLINE hn::Mask<D> LanesOfBits(D d, uint64_t bits) {
  return hn::LoadMaskBits(d, reinterpret_cast<const uint8_t*>(&bits));
}

HWY_INLINE uint64_t BitsOfLanes(FloatMask lanes) {
  uint64_t bits = 0;
  hn::StoreMaskBits(Tag<float>(), lanes, reinterpret_cast<uint8_t*>(&bits));
  return bits;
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
    for (int i = 0; i < kGroupSize; ++i) buffer[i] = rules::FromF16(bits[i]);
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

// Writes a whole vector, the chosen lanes first. Compressing in registers is faster on AMD.
HWY_INLINE int32_t Append(Floats values, FloatMask chosen, float* out) {
  hn::StoreU(hn::Compress(values, chosen), Tag<float>(), out);
  return static_cast<int32_t>(hn::CountTrue(Tag<float>(), chosen));
}

// Appends the chosen scores, whose IDs count up from `first_id`, and returns the new size.
HWY_INLINE int32_t Append(Floats scores, FloatMask chosen, int32_t first_id, Tokens out,
                          int32_t size) {
  const Tag<int32_t> d;
  const auto ids = hn::Add(hn::Iota(d, 0), hn::Set(d, first_id));
  hn::StoreU(hn::Compress(ids, hn::RebindMask(d, chosen)), d, out.ids + size);
  return size + Append(scores, chosen, out.scores + size);
}

inline void Expand(const Scores& row, int32_t group, float* scores) {
  HWY_ALIGN float buffer[kGroupSize];
  std::memcpy(scores, ReadGroup(row, group, buffer), sizeof(buffer));
}

}  // namespace logitd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
