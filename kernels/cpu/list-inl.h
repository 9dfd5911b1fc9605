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

// Some of a mask's words that have any bit, each with its first token. They keep within a page,
// since a sparse mask stores to one place many times, and a store across pages is very slow.
struct alignas(4096) LiveWords {
  static constexpr int kCapacity = 512;
  static constexpr int kFull = kCapacity - 9 * 16;  // Leaves room for the mask's end, and padding.

  int32_t bits[kCapacity];
  int32_t firsts[kCapacity];
};

// Takes words from `next` on, until `live` is full or the mask ends, and returns how many it has.
HWY_INLINE ptrdiff_t TakeLiveWords(const int32_t* mask, int32_t length, int32_t& next,
                                   LiveWords& live) {
  const Tag<int32_t> d;
  const int32_t whole_words = length / 32;
  ptrdiff_t size = 0;
  Ints firsts = hn::ShiftLeft<5>(CountingFrom(next));
  const auto load = [&](int32_t ahead)
                        HWY_ATTR { return hn::LoadU(d, mask + next + ahead * FloatLanes()); };
  const auto has = [&](int32_t vectors)
                       HWY_ATTR { return next + vectors * FloatLanes() <= whole_words; };
  const auto take_vector = [&](Ints bits) HWY_ATTR {
    const FloatMask any = hn::RebindMask(Tag<float>(), hn::Ne(bits, hn::Zero(d)));
    Append(bits, any, live.bits + size);
    size += Append(firsts, any, live.firsts + size);
    firsts = hn::Add(firsts, hn::Set(d, 32 * FloatLanes()));
    next += FloatLanes();
  };
  const auto take_word = [&](uint32_t tokens) {
    live.bits[size] = static_cast<int32_t>(mask[next] & tokens);
    live.firsts[size] = 32 * next++;
    size += live.bits[size] != 0 ? 1 : 0;
  };
  if (has(8)) {
    // Reads ahead, since a processor may hold a load back until it knows where earlier stores go.
    const auto take_and_reload = [&](Ints& bits) HWY_ATTR {
      const Ints later = load(4);
      take_vector(bits);
      bits = later;
    };
    Ints first = load(0);
    Ints second = load(1);
    Ints third = load(2);
    Ints fourth = load(3);
    while (has(8) && size < LiveWords::kFull) {
      take_and_reload(first);
      take_and_reload(second);
      take_and_reload(third);
      take_and_reload(fourth);
    }
  }
  if (size < LiveWords::kFull) {
    while (has(1)) take_vector(load(0));
    while (next < whole_words) take_word(~0U);
    if (length % 32 != 0) take_word((1U << (length % 32)) - 1);
  }
  hn::StoreU(hn::Zero(d), d, live.bits + size);
  return size;
}

HWY_INLINE int32_t ListBits(uint32_t bits, int32_t first, int32_t* HWY_RESTRICT ids) {
  for (int i = 0; i < 32; i += FloatLanes()) {
    ids += Append(CountingFrom(first + i), LanesOfBits(Tag<float>(), bits >> i), ids);
  }
  return std::popcount(bits);
}

// A float's exponent tells where a single bit is. The highest bit makes it negative too.
HWY_INLINE Ints PositionOfBit(Ints bit) {
  const Tag<int32_t> d;
  const Floats power = hn::Abs(hn::ConvertTo(Tag<float>(), bit));
  return hn::Sub(hn::ShiftRight<23>(hn::BitCast(d, power)), hn::Set(d, 127));
}

// Spreads each word over a few lanes, of which the n-th finds its n-th token.
inline constexpr int kLanesOfWord =
    std::min<int>(hn::MaxLanes(Tag<int32_t>()), 2) + (hn::MaxLanes(Tag<int32_t>()) >= 16 ? 1 : 0);

// Appends to `size` tokens and returns the new size. Stops soon after the limit.
HWY_INLINE ptrdiff_t ListTokens(const LiveWords& live, ptrdiff_t words, int32_t limit,
                                int32_t* HWY_RESTRICT ids, ptrdiff_t size) {
  const Tag<int32_t> d;
  const int32_t step = FloatLanes() / kLanesOfWord;
  HWY_ALIGN int32_t word_of_lane[hn::MaxLanes(Tag<int32_t>())];
  HWY_ALIGN int32_t turn_of_lane[hn::MaxLanes(Tag<int32_t>())];
  for (int32_t lane = 0; lane < FloatLanes(); ++lane) {
    word_of_lane[lane] = lane / kLanesOfWord;
    turn_of_lane[lane] = lane % kLanesOfWord;
  }
  const auto spread = hn::SetTableIndices(d, word_of_lane);
  const Ints turns = hn::Load(d, turn_of_lane);
  const auto in_use = hn::FirstN(d, static_cast<size_t>(step) * kLanesOfWord);
  const Ints last_turn = hn::VecFromMask(d, hn::Eq(turns, hn::Set(d, kLanesOfWord - 1)));

  for (ptrdiff_t i = 0; i < words && size <= limit; i += step) {
    Ints bits =
        hn::IfThenElseZero(in_use, hn::TableLookupLanes(hn::LoadU(d, live.bits + i), spread));
    for (int turn = 1; turn < kLanesOfWord; ++turn) {
      const Ints minus_one = hn::VecFromMask(d, hn::Gt(turns, hn::Set(d, turn - 1)));
      bits = hn::And(bits, hn::Add(bits, minus_one));
    }
    const Ints lowest = hn::And(bits, hn::Neg(bits));
    const Ints left_over = hn::And(hn::Xor(bits, lowest), last_turn);
    if (HWY_LIKELY(hn::AllFalse(d, hn::Ne(left_over, hn::Zero(d))))) {
      const Ints firsts = hn::TableLookupLanes(hn::LoadU(d, live.firsts + i), spread);
      size += Append(hn::Add(firsts, PositionOfBit(lowest)),
                     hn::RebindMask(Tag<float>(), hn::Ne(bits, hn::Zero(d))), ids + size);
      continue;
    }
    for (ptrdiff_t word = i; word < rules::Min(i + step, words) && size <= limit; ++word) {
      size += ListBits(live.bits[word], live.firsts[word], ids + size);
    }
  }
  return size;
}

// From evenly spaced words of a mask that has many.
HWY_INLINE int32_t EstimateAllowed(const int32_t* mask, int32_t length) {
  constexpr int32_t kSamples = 32;
  const int32_t stride = length / 32 / kSamples;
  int32_t sampled = 0;
  for (ptrdiff_t i = 0; i < kSamples; ++i) {
    sampled += std::popcount(static_cast<uint32_t>(mask[i * stride + stride / 2]));
  }
  return sampled * stride;
}

inline int32_t ListAllowed(const int32_t* mask, int32_t length, int32_t limit, int32_t* ids) {
  LiveWords live;
  ptrdiff_t size = 0;
  for (int32_t next = 0; 32 * next < length && size <= limit;) {
    const ptrdiff_t words = TakeLiveWords(mask, length, next, live);
    const bool has_many = words >= rules::Min(LiveWords::kFull, limit / 16);
    if (size == 0 && has_many && EstimateAllowed(mask, length) > limit) return -1;
    size = ListTokens(live, words, limit, ids, size);
  }
  return size <= limit ? static_cast<int32_t>(size) : -1;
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
