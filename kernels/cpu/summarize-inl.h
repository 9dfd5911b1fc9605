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
#include "kernels/cpu/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitd::cpu::HWY_NAMESPACE {

// What Max can compare. Floats compare as integers once the magnitude of negative ones is inverted,
// which is its own inverse. So 16-bit logits need no conversion, and NaN lies beyond the
// infinities.
template <typename D>
HWY_INLINE hn::Vec<D> ToggleOrder([[maybe_unused]] D d, hn::Vec<D> bits) {
  if constexpr (hwy::IsFloat<hn::TFromD<D>>()) {
    return bits;
  } else {
    return hn::Xor(bits, hn::And(hn::BroadcastSignBit(bits), hn::Set(d, INT16_MAX)));
  }
}

// Combines keys so that a NaN shows which Max would lose. Opposite infinities look like one too.
template <typename D>
HWY_INLINE hn::Vec<D> Probe(D /*d*/, hn::Vec<D> a, hn::Vec<D> b) {
  if constexpr (hwy::IsFloat<hn::TFromD<D>>()) {
    return hn::Add(a, b);
  } else {
    return hn::Min(a, b);
  }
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

enum class Overlay { kNone, kMask, kNegation };

// The maxima of the whole groups from `first` on, patches aside. False if a NaN is in the way.
template <typename T, Overlay kOverlay, bool kByMagnitude = false>
bool SummarizeAs(const Scores& shared_row, int32_t first, float* HWY_RESTRICT maxima) {
  constexpr int32_t kTile = 32;  // Groups folded together: at least the lanes of a vector.
  constexpr bool kIsMasked = kOverlay == Overlay::kMask;
  const Scores row = shared_row;
  const Tag<T> d;
  const auto lanes = static_cast<int32_t>(hn::Lanes(d));
  const auto of_bits = [d](uint32_t bits) HWY_ATTR {
    return hn::Set(d, rules::BitCast<T>(static_cast<hwy::MakeUnsigned<T>>(bits)));
  };
  const auto infinity = of_bits(InfinityBits(row.dtype));
  const auto minus_infinity = of_bits(MinusInfinityBits(row.dtype));
  const auto forbidden = ToggleOrder(d, minus_infinity);
  const auto sign = hn::Xor(infinity, minus_infinity);
  const int32_t whole_groups = row.length / kGroupSize;
  const T* logits = static_cast<const T*>(row.data);
  auto probe = hn::Zero(d);
  auto greatest = forbidden;
  HWY_ALIGN T keys[kTile * hn::MaxLanes(Tag<T>())];

  for (; first < whole_groups; first += kTile) {
    const int32_t groups = rules::Min(kTile, whole_groups - first);
    if (kIsMasked && groups == kTile) {
      uint64_t any = 0;
      for (int32_t group = 0; group < kTile; ++group) any |= MaskBitsOf(row, first + group);
      if (any == 0) {
        for (int32_t i = 0; i < kTile; ++i) maxima[first + i] = -rules::kInfinity;
        continue;
      }
    }
    for (int32_t group = 0; group < groups; ++group) {
      const ptrdiff_t start = ptrdiff_t{first + group} * kGroupSize;
      auto highest = forbidden;
      if (!kIsMasked || MaskBitsOf(row, first + group) != 0) {
        if (kIsMasked) PrefetchAhead(logits + start);
        auto group_probe = forbidden;
        for (int i = 0; i < kGroupSize; i += lanes) {
          auto bits = hn::LoadU(d, logits + start + i);
          if (kOverlay == Overlay::kNegation) bits = hn::Xor(bits, sign);
          if (kIsMasked) {
            bits = hn::IfThenElse(AllowedLanes(d, row, first + group, i), bits, minus_infinity);
          }
          const auto key = ToggleOrder(d, bits);
          highest = i == 0 ? key : hn::Max(highest, key);
          const auto probed = kByMagnitude ? hn::Abs(key) : key;
          group_probe = i == 0 ? probed : Probe(d, group_probe, probed);
        }
        probe = Probe(d, probe, group_probe);
      }
      hn::Store(highest, d, keys + group * lanes);
    }
    if constexpr (hwy::IsFloat<T>() && !kByMagnitude) {
      // Magnitudes take longer to probe, but their infinities do not cancel.
      if (!hn::AllFalse(d, hn::IsNaN(probe)))
        return SummarizeAs<T, kOverlay, true>(shared_row, first, maxima);
    }
    for (int32_t group = groups; group < kTile; ++group) {
      hn::Store(forbidden, d, keys + group * lanes);
    }

    FoldLanes(d, keys, kTile);
    for (int32_t i = 0; i < kTile; i += lanes) {
      greatest = hn::Max(greatest, hn::Load(d, keys + i));
      hn::Store(ToggleOrder(d, hn::Load(d, keys + i)), d, keys + i);
    }
    if constexpr (hwy::IsFloat<T>()) {
      std::memcpy(maxima + first, keys, kTile * sizeof(float));
    } else if (row.dtype == LOGITD_BF16) {
      for (int32_t i = 0; i < kTile; ++i) maxima[first + i] = rules::FromBf16(keys[i]);
    } else {
      for (int32_t i = 0; i < kTile; ++i) maxima[first + i] = rules::FromF16(keys[i]);
    }
  }
  if constexpr (hwy::IsFloat<T>()) {
    return hn::AllFalse(d, hn::IsNaN(probe));
  } else {
    return hn::AllFalse(d, hn::Or(hn::Lt(probe, forbidden), hn::Gt(greatest, infinity)));
  }
}

template <typename T>
HWY_INLINE bool SummarizeWholeGroups(const Scores& row, float* maxima) {
  if (row.mask != nullptr) return SummarizeAs<T, Overlay::kMask>(row, 0, maxima);
  if (row.negated) return SummarizeAs<T, Overlay::kNegation>(row, 0, maxima);
  return SummarizeAs<T, Overlay::kNone>(row, 0, maxima);
}

inline Summary Summarize(const Scores& row, std::span<const int32_t> patched_groups,
                         float* maxima) {
  const Tag<float> d;
  const Floats none = hn::Set(d, -rules::kInfinity);
  HWY_ALIGN float buffer[kGroupSize];
  FloatMask nan = hn::FirstN(d, 0);
  const auto summarize_group = [&](int32_t group) HWY_ATTR {
    const float* scores = ReadGroup(row, group, buffer);
    Floats highest = none;
    for (int i = 0; i < kGroupSize; i += FloatLanes()) {
      const Floats score = hn::LoadU(d, scores + i);
      nan = hn::Or(nan, hn::IsNaN(score));
      highest = hn::Max(highest, hn::IfThenElse(hn::IsNaN(score), none, score));
    }
    return maxima[group] = hn::GetLane(hn::MaxOfLanes(d, highest));
  };
  const auto end_maxima = [&]() HWY_ATTR {
    for (int i = 0; i < kSlack; i += FloatLanes()) {
      hn::StoreU(hn::NaN(d), d, maxima + row.groups + i);
    }
  };

  if (row.ids != nullptr) {
    end_maxima();
    float highest = -rules::kInfinity;
    for (int32_t group = 0; group < row.groups; ++group) {
      highest = rules::Max(highest, summarize_group(group));
    }
    return {.highest = highest, .has_nan = !hn::AllFalse(d, nan)};
  }

  const bool clean = row.dtype == LOGITD_F32 ? SummarizeWholeGroups<float>(row, maxima)
                                             : SummarizeWholeGroups<int16_t>(row, maxima);
  for (int32_t group = 0; !clean && group < row.length / kGroupSize; ++group) {
    summarize_group(group);
  }
  const bool has_nan = !hn::AllFalse(d, nan);  // Before the last patch's padding shows as one.
  for (const int32_t group : patched_groups) summarize_group(group);
  end_maxima();
  return {.highest = Highest({maxima, static_cast<size_t>(row.groups)}), .has_nan = has_nan};
}

}  // namespace logitd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
