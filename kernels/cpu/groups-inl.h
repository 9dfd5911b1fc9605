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
using Ints = hn::Vec<Tag<int32_t>>;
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

// A length for loops over scratch arrays that spares them a scalar tail.
HWY_INLINE int32_t Padded(size_t size) { return static_cast<int32_t>((size + 15) & ~size_t{15}); }

// The elements at even and at odd places of two vectors' worth.
template <typename D>
HWY_INLINE void LoadPairs(D d, const hn::TFromD<D>* pairs, hn::Vec<D>& even, hn::Vec<D>& odd) {
  const auto low = hn::LoadU(d, pairs);
  const auto high = hn::LoadU(d, pairs + hn::Lanes(d));
#if HWY_TARGET == HWY_SCALAR
  even = low;
  odd = high;
#else
  even = hn::ConcatEven(d, high, low);
  odd = hn::ConcatOdd(d, high, low);
#endif
}

template <typename D>
HWY_INLINE hn::Mask<D> LanesOfBits(D d, uint64_t bits) {
  return hn::LoadMaskBits(d, reinterpret_cast<const uint8_t*>(&bits));
}

template <typename Word>
alignas(64) inline constexpr auto kSingleBits = [] {
  std::array<Word, 8 * sizeof(Word)> table = {};
  for (size_t i = 0; i < table.size(); ++i) table[i] = Word{1} << i;
  return table;
}();

// The lanes that a group's mask allows, from its i-th token on.
template <typename D>
HWY_INLINE hn::Mask<D> AllowedLanes(D d, const Scores& row, int32_t group, size_t i) {
#if HWY_ARCH_X86 && HWY_MAX_BYTES < 64
  // Without mask registers, a word spreads over the lanes fastest straight from memory.
  const hn::RebindToUnsigned<D> du;
  using Word = hn::TFromD<decltype(du)>;
  constexpr size_t kBits = kSingleBits<Word>.size();
  const auto* words = reinterpret_cast<const char*>(row.mask + ptrdiff_t{2} * group);
  Word word;
  std::memcpy(&word, words + i / kBits * sizeof(Word), sizeof(Word));
  return hn::RebindMask(
      d, hn::TestBit(hn::Set(du, word), hn::Load(du, kSingleBits<Word>.data() + i % kBits)));
#else
  return LanesOfBits(d, MaskBitsOf(row, group) >> i);
#endif
}

HWY_INLINE uint64_t BitsOfLanes(FloatMask lanes) {
  uint64_t bits = 0;
  hn::StoreMaskBits(Tag<float>(), lanes, reinterpret_cast<uint8_t*>(&bits));
  return bits;
}

// In [1, 2), of a number that is not negative.
HWY_INLINE Floats Mantissa(Floats x) {
  const Tag<float> d;
  return hn::Or(hn::AndNot(hn::Set(d, rules::kInfinity), x), hn::Set(d, 1));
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

// In a loop over several arrays, the processor's own prefetching falls behind.
template <typename T>
HWY_INLINE void PrefetchAhead(const T* group) {
  constexpr size_t kBytesAhead = 2048;
  for (size_t byte = 0; byte < kGroupSize * sizeof(T); byte += 64) {
    __builtin_prefetch(
        reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(group) + kBytesAhead + byte));
  }
}

// MaskBitsOf for a last group that is not whole, whose words the mask may not all have.
HWY_INLINE uint64_t TailBitsOf(const Scores& row) {
  const uint64_t tokens = (uint64_t{1} << (row.length % kGroupSize)) - 1;
  if (row.mask == nullptr) return tokens;
  const rules::RowMask mask = {.words = row.mask, .width = (row.length + 31) / 32};
  const int32_t word = row.length / kGroupSize * 2;
  return tokens & (mask.Word(word) | uint64_t{mask.Word(word + 1)} << 32);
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
  const Floats forbidden = hn::Set(d, -rules::kInfinity);
  for (int i = 0; i < kGroupSize; i += FloatLanes()) {
    const Floats score = hn::LoadU(d, scores + i);
    hn::StoreU(row.negated ? hn::Neg(score)
                           : hn::IfThenElse(AllowedLanes(d, row, group, i), score, forbidden),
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

// Calls visit(group, scores) in order for the groups that choose(64 maxima) has a bit for.
template <typename Chooser, typename Visitor>
HWY_INLINE void ForEachChosenGroup(const Scores& shared_row, Chooser choose, Visitor visit) {
  const Scores row = shared_row;  // No store of the visitor can alias a copy.
  HWY_ALIGN float buffer[kGroupSize];
  for (int32_t first = 0; first < row.groups; first += kGroupSize) {
    for (uint64_t bits = choose(row.maxima + first); bits != 0; bits &= bits - 1) {
      const int32_t group = first + std::countr_zero(bits);
      visit(group, ReadGroup(row, group, buffer));
    }
  }
}

// For the groups that reach the floor. The visitor may raise it.
template <typename Visitor>
HWY_INLINE void ForEachGroup(const Scores& row, const float& floor, Visitor visit) {
  ForEachChosenGroup(
      row, [&](const float* maxima) HWY_ATTR { return BitsAtLeast(maxima, floor); }, visit);
}

HWY_INLINE Ints CountingFrom(int32_t first) {
  const Tag<int32_t> d;
  return hn::Add(hn::Iota(d, 0), hn::Set(d, first));
}

HWY_INLINE int32_t TokenAt(const Scores& row, int32_t slot) {
  return row.ids != nullptr ? row.ids[slot] : slot;
}

HWY_INLINE Ints TokensFrom(const Scores& row, int32_t slot) {
  return row.ids != nullptr ? hn::LoadU(Tag<int32_t>(), row.ids + slot) : CountingFrom(slot);
}

// The chosen lanes first.
template <typename D>
HWY_INLINE hn::Vec<D> ChosenFirst(D d, hn::Vec<D> values, FloatMask chosen) {
#if HWY_ARCH_X86 && HWY_MAX_BYTES == 64
  // Highway zeroes the other lanes, and on AMD that form waits for its register's last value.
  const __m512i raw = hn::BitCast(Tag<int32_t>(), values).raw;
  return hn::BitCast(d, Ints{_mm512_mask_compress_epi32(raw, chosen.raw, raw)});
#else
  if constexpr (hn::MaxLanes(D()) > kSetBits[0].size()) {
    return hn::Compress(values, hn::RebindMask(d, chosen));
  } else {
    // Highway 1.0's Compress would copy its table on every call.
    return hn::TableLookupLanes(values,
                                hn::SetTableIndices(d, kSetBits[BitsOfLanes(chosen)].data()));
  }
#endif
}

// Writes a whole vector, which is faster on AMD than a compressing store.
template <typename T>
HWY_INLINE int32_t Append(hn::Vec<Tag<T>> values, FloatMask chosen, T* out) {
  const Tag<T> d;
  hn::StoreU(ChosenFirst(d, values, chosen), d, out);
  return static_cast<int32_t>(hn::CountTrue(Tag<float>(), chosen));
}

// Returns the new size.
HWY_INLINE int32_t Append(Floats scores, Ints ids, FloatMask chosen, Tokens out, int32_t size) {
  Append(ids, chosen, out.ids + size);
  return size + Append(scores, chosen, out.scores + size);
}

// The same for the slots of a group that have a bit.
HWY_INLINE int32_t AppendSlots(const Scores& row, int32_t group, const float* scores, uint64_t bits,
                               Tokens out, int32_t size) {
  constexpr int kFew = 3;  // Copying this many one by one, needed or not, beats compressing.
  const int32_t first = group * kGroupSize;
  const int32_t end = size + std::popcount(bits);
  if (end - size <= kFew && row.ids == nullptr) {
    for (ptrdiff_t i = size; i < size + kFew; ++i, bits &= bits - 1) {
      const unsigned at = static_cast<unsigned>(std::countr_zero(bits)) % kGroupSize;
      out.scores[i] = scores[at];
      out.ids[i] = first + at;
    }
    return end;
  }
  const Tag<float> d;
  for (int i = 0; i < kGroupSize; i += FloatLanes()) {
    size = Append(hn::LoadU(d, scores + i), TokensFrom(row, first + i), LanesOfBits(d, bits >> i),
                  out, size);
  }
  return end;
}

inline void Expand(const Scores& row, int32_t group, float* scores) {
  HWY_ALIGN float buffer[kGroupSize];
  std::memcpy(scores, ReadGroup(row, group, buffer), sizeof(buffer));
}

}  // namespace logitd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
