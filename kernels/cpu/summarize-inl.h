// The one read of a whole row, which keeps the maximum of each group.
//
// Highway includes this once for each target.
#if defined(LOGITD_KERNELS_CPU_SUMMARIZE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITD_KERNELS_CPU_SUMMARIZE_INL_H_
#undef LOGITD_KERNELS_CPU_SUMMARIZE_INL_H_
#else
#define LOGITD_KERNELS_CPU_SUMMARIZE_INL_H_
#endif

#include "hwy/highway.h"
#include "kernels/cpu/groups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitd::cpu::HWY_NAMESPACE {

// Floats compare as integers once the magnitude of negative ones is inverted, which is its own
// inverse. So 16-bit logits need no conversion, and NaN lies beyond the infinities.
template <typename D>
HWY_INLINE hn::Vec<D> ToggleOrder(D d, hn::Vec<D> bits) {
  return hn::Xor(bits, hn::And(hn::BroadcastSignBit(bits),
                               hn::Set(d, std::numeric_limits<hn::TFromD<D>>::max())));
}

// Turns one vector for each of `groups` groups into one element for each.
template <typename D>
HWY_INLINE void FoldLanes([[maybe_unused]] D d, [[maybe_unused]] hn::TFromD<D>* keys,
                          [[maybe_unused]] size_t groups) {
#if HWY_TARGET != HWY_SCALAR
  const size_t lanes = hn::Lanes(d);
  for (size_t size = groups * lanes / 2; size >= groups; size /= 2) {
    for (size_t i = 0; i < size; i += lanes) {
      const auto low = hn::Load(d, keys + 2 * i);
      const auto high = hn::Load(d, keys + 2 * i + lanes);
      hn::Store(hn::Max(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low)), d, keys + i);
    }
  }
#endif
}

template <typename Int, bool kPlain>
bool SummarizeAs(const Scores& shared_row, Int infinity, float* HWY_RESTRICT maxima) {
  constexpr int32_t kTile = 32;  // Groups folded together: at least the lanes of a vector.
  const Scores row = shared_row;
  const Tag<Int> d;
  const auto lanes = static_cast<int32_t>(hn::Lanes(d));
  const auto forbidden = hn::Set(d, static_cast<Int>(~infinity));  // The key of -inf.
  const auto flip = hn::Set(d, static_cast<Int>(row.negated ? -1 : 0));
  const int32_t whole_groups = row.length / kGroupSize;
  auto least = forbidden;
  auto greatest = forbidden;
  HWY_ALIGN Int keys[kTile * hn::MaxLanes(Tag<Int>())];

  for (int32_t first = 0; first < whole_groups; first += kTile) {
    const int32_t groups = rules::Min(kTile, whole_groups - first);
    const Int* logits = static_cast<const Int*>(row.data) + ptrdiff_t{first} * kGroupSize;
    for (int32_t group = 0; group < groups; ++group, logits += kGroupSize) {
      const uint64_t allowed = kPlain ? ~uint64_t{0} : MaskBitsOf(row, first + group);
      auto highest = forbidden;
      auto lowest = forbidden;
      for (int i = 0; i < kGroupSize && allowed != 0; i += lanes) {
        auto key = ToggleOrder(d, hn::LoadU(d, logits + i));
        if (!kPlain) {
          key = hn::IfThenElse(LanesOfBits(d, allowed >> i), hn::Xor(key, flip), forbidden);
        }
        highest = i == 0 ? key : hn::Max(highest, key);
        lowest = i == 0 ? key : hn::Min(lowest, key);
      }
      least = hn::Min(least, lowest);
      hn::Store(highest, d, keys + group * lanes);
    }
    for (int32_t group = groups; group < kTile; ++group) {
      hn::Store(forbidden, d, keys + group * lanes);
    }

    FoldLanes(d, keys, kTile);
    for (int32_t i = 0; i < kTile; i += lanes) {
      greatest = hn::Max(greatest, hn::Load(d, keys + i));
      hn::Store(ToggleOrder(d, hn::Load(d, keys + i)), d, keys + i);
    }
    if constexpr (sizeof(Int) == sizeof(float)) {
      std::memcpy(maxima + first, keys, kTile * sizeof(float));
    } else if (row.dtype == LOGITD_BF16) {
      for (int32_t i = 0; i < kTile; ++i) maxima[first + i] = rules::FromBf16(keys[i]);
    } else {
      for (int32_t i = 0; i < kTile; ++i) maxima[first + i] = rules::FromF16(keys[i]);
    }
  }
  return hn::AllFalse(d, hn::Or(hn::Lt(least, forbidden), hn::Gt(greatest, hn::Set(d, infinity))));
}

inline bool Summarize(const Scores& row, float* maxima) {
  const bool plain = row.mask == nullptr && !row.negated;
  if (row.dtype == LOGITD_F32) {
    return (plain ? SummarizeAs<int32_t, true>
                  : SummarizeAs<int32_t, false>)(row, InfinityBits(LOGITD_F32), maxima);
  }
  return (plain ? SummarizeAs<int16_t, true>
                : SummarizeAs<int16_t, false>)(row, static_cast<int16_t>(InfinityBits(row.dtype)),
                                               maxima);
}

}  // namespace logitd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
