// Cheap bounds on z + g, which settle most draws and leave others a few exact keys to compute.
//
// Highway includes this once for each target.
#if defined(LOGITD_KERNELS_CPU_CEILINGS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITD_KERNELS_CPU_CEILINGS_INL_H_
#undef LOGITD_KERNELS_CPU_CEILINGS_INL_H_
#else
#define LOGITD_KERNELS_CPU_CEILINGS_INL_H_
#endif

#include "hwy/highway.h"
#include "kernels/cpu/philox-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitd::cpu::HWY_NAMESPACE {

// Covers every rounding error of a bound many times over.
inline constexpr float kCeilingMargin = 1.0F / 256;

// Between log2(x) - 0.0861 and log2(x), rounding aside; -127 for 0.
HWY_INLINE Floats Log2FromBelow(Floats x) {
  const Tag<float> d;
  return hn::MulAdd(hn::ConvertTo(d, hn::BitCast(Tag<int32_t>(), x)), hn::Set(d, 0x1p-23F),
                    hn::Set(d, -127));
}

inline constexpr float kFineLog2Error = 0.0155F;

// The same within kFineLog2Error, by a parabola between powers of two.
HWY_INLINE Floats FineLog2FromBelow(Floats x) {
  const Tag<float> d;
  const Floats mantissa = Mantissa(x);
  const Floats slope = hn::MulAdd(mantissa, hn::Set(d, -0.3466F), hn::Set(d, 1.0398F));
  return hn::MulAdd(mantissa, slope, hn::Sub(Log2FromBelow(x), hn::Set(d, 0.7009F)));
}

// From the high word of the bits: less than rules::Uniform by at most 2^-31, rounding aside.
HWY_INLINE Floats UniformFromBelow(Uints high) {
  const Tag<float> d;
  return hn::Mul(hn::ConvertTo(d, hn::BitCast(Tag<int32_t>(), hn::ShiftRight<1>(high))),
                 hn::Set(d, 0x1p-31F));
}

// -ln(1 - u) = 2 atanh(s) = 2s (1 + s^2 / 3 + s^4 / 5 + ...), where s = u / (2 - u).
HWY_INLINE Floats FirstTerm(Floats u) {
  const Tag<float> d;
  return hn::Div(u, hn::NegMulAdd(u, hn::Set(d, 0.5F), hn::Set(d, 1)));
}

// The first two terms.
HWY_INLINE Floats ExponentialFromBelow(Floats u) {
  const Floats first = FirstTerm(u);
  return hn::MulAdd(hn::Mul(first, first), hn::Mul(first, hn::Set(Tag<float>(), 1.0F / 12)), first);
}

// As if all later terms were over 3 too, so that they add up to 2s u^2 / (12 (1 - u)).
HWY_INLINE Floats ExponentialFromAbove(Floats u) {
  const Floats twelve = hn::Set(Tag<float>(), 12);
  const Floats first = FirstTerm(u);
  return hn::MulAdd(first, hn::Div(hn::Mul(u, u), hn::NegMulAdd(u, twelve, twelve)), first);
}

// For every token of a group, over ln 2.
HWY_INLINE Floats GroupGumbelFromAbove(Uints high) {
  return hn::Sub(hn::Set(Tag<float>(), kCeilingMargin + rules::kGroupBits),
                 Log2FromBelow(UniformFromBelow(high)));
}

// The words of a pair's odd member where an ID has the bit, and else those of its even one.
HWY_INLINE Uints Pick(Uints ids, uint32_t odd_bit, const uint32_t* even, const uint32_t* odd) {
  const Tag<uint32_t> d;
  return hn::IfThenElse(hn::TestBit(ids, hn::Set(d, odd_bit)), hn::Load(d, odd), hn::Load(d, even));
}

HWY_INLINE Uints LoadIndices(const int32_t* indices) {
  return hn::BitCast(Tag<uint32_t>(), hn::LoadU(Tag<int32_t>(), indices));
}

HWY_INLINE void SetGroupCounters(const rules::Noise& noise, Uints ids, LaneWords& out) {
  SetCounters(noise.key(), hn::ShiftRight<rules::kGroupBits + 1>(ids), noise.group_tag(), out);
}

// z / ln 2 of a vector of tokens, and -inf for those past `size`.
HWY_INLINE Floats RoughWeightsAt(const float* scores, int32_t first, int32_t size,
                                 const rules::Scale& scale) {
  const Tag<float> d;
  const int32_t lanes = FloatLanes();
  HWY_ALIGN float weights[hn::MaxLanes(d)];
#pragma GCC unroll 1  // Unrolled first, it would not be vectorised.
  for (int32_t i = 0; i < lanes; ++i) weights[i] = scale.RoughLog2Weight(scores[first + i]);
  const auto counts = hn::Lt(CountingFrom(first), hn::Set(Tag<int32_t>(), size));
  return hn::IfThenElse(hn::RebindMask(d, counts), hn::Load(d, weights),
                        hn::Set(d, -rules::kInfinity));
}

inline void BoundGroups(const Scores& shared_row, const DrawSetting& shared_draw,
                        GroupCeilings& out) {
  const Scores row = shared_row;
  const DrawSetting draw = shared_draw;
  const Tag<float> d;
  const Tag<uint32_t> du;
  const int32_t lanes = FloatLanes();
  int32_t* HWY_RESTRICT pairs = out.pairs;
  float* HWY_RESTRICT noise = out.noise;
  float* HWY_RESTRICT ceilings = out.ceilings;

  // The odd groups' maxima wait in `noise` until their place is known.
  int32_t size = 0;
  for (int32_t pair = 0; 2 * pair < row.groups; pair += lanes) {
    Floats even;
    Floats odd;
    LoadPairs(d, row.maxima + ptrdiff_t{2} * pair, even, odd);
    const FloatMask kept =
        hn::Or(hn::Ge(even, hn::Set(d, draw.cut)), hn::Ge(odd, hn::Set(d, draw.cut)));
    Append(odd, kept, noise + size);
    size = Append(even, CountingFrom(pair), kept, {ceilings, pairs}, size);
  }
  const int32_t half = out.half = (size + 31) & ~31;
  for (int32_t i = size; i < size + 32; i += lanes) {
    hn::StoreU(hn::Set(d, -rules::kInfinity), d, ceilings + i);
    hn::StoreU(hn::Set(d, -rules::kInfinity), d, noise + i);
  }
  const auto weight = [&](float score) HWY_ATTR {
    return score >= draw.cut ? draw.scale.RoughLog2Weight(score) : -rules::kInfinity;
  };
  for (int32_t i = 0; i < half; ++i) ceilings[i] = weight(ceilings[i]);
  for (int32_t i = 0; i < half; ++i) ceilings[half + i] = weight(noise[i]);

  const auto bound = [&](const uint32_t* high, int32_t at) HWY_ATTR {
    const Floats gumbel = GroupGumbelFromAbove(hn::Load(du, high));
    hn::StoreU(gumbel, d, noise + at);
    hn::StoreU(hn::Add(gumbel, hn::LoadU(d, ceilings + at)), d, ceilings + at);
  };
  const rules::Words key = draw.noise.key();
  for (int32_t i = 0; i < size; i += 2 * lanes) {
    LaneWords a;
    LaneWords b;
    SetCounters(key, LoadIndices(pairs + i), draw.noise.group_tag(), a);
    SetCounters(key, LoadIndices(pairs + i + lanes), draw.noise.group_tag(), b);
    Philox(key, a, b);
    bound(a.y, i);
    bound(b.y, i + lanes);
    bound(a.w, half + i);
    bound(b.w, half + i + lanes);
  }
}

inline int32_t GatherContenders(const Scores& shared_row, const DrawSetting& shared_draw,
                                const GroupCeilings& shared_groups, float low, float high,
                                float best, Tokens out) {
  const Scores row = shared_row;
  const DrawSetting draw = shared_draw;
  const GroupCeilings groups = shared_groups;
  HWY_ALIGN float buffer[kGroupSize];
  HWY_ALIGN float weights[kGroupSize];
  int32_t size = 0;
  for (int32_t first = 0; first < 2 * groups.half; first += kGroupSize) {
    uint64_t bits = BitsAtLeast(groups.ceilings + first, low);
    if (bits != 0) bits &= ~BitsAtLeast(groups.ceilings + first, high);
    for (; bits != 0; bits &= bits - 1) {
      const int32_t at = first + std::countr_zero(bits);
      const int32_t odd = at >= groups.half ? 1 : 0;
      const int32_t group = 2 * groups.pairs[at - odd * groups.half] + odd;
      const float* scores = ReadGroup(row, group, buffer);
      for (int i = 0; i < kGroupSize; ++i) weights[i] = draw.scale.RoughLog2Weight(scores[i]);
      const uint64_t contend =
          BitsAtLeast(scores, draw.cut) & BitsAtLeast(weights, best - groups.noise[at]);
      size = AppendSlots(row, group, scores, contend, out, size);
    }
  }
  return size;
}

inline void BoundByGroupNoise(Tokens tokens, int32_t size, const DrawSetting& shared_draw,
                              float* HWY_RESTRICT ceilings) {
  const DrawSetting draw = shared_draw;
  const Tag<float> d;
  const auto bound = [&](const LaneWords& words, int32_t at) HWY_ATTR {
    const Uints high = Pick(LoadIndices(tokens.ids + at), kGroupSize, words.y, words.w);
    const Floats weight = RoughWeightsAt(tokens.scores, at, size, draw.scale);
    hn::StoreU(hn::Add(GroupGumbelFromAbove(high), weight), d, ceilings + at);
  };
  for (int32_t i = 0; i < size; i += 2 * FloatLanes()) {
    LaneWords a;
    LaneWords b;
    SetGroupCounters(draw.noise, LoadIndices(tokens.ids + i), a);
    SetGroupCounters(draw.noise, LoadIndices(tokens.ids + i + FloatLanes()), b);
    Philox(draw.noise.key(), a, b);
    bound(a, i);
    bound(b, i + FloatLanes());
  }
}

inline int32_t GatherBand(Tokens tokens, std::span<const float> ceilings, float low, float high,
                          Tokens out) {
  const Tag<float> d;
  ptrdiff_t size = 0;
  Ints places = CountingFrom(0);
  for (size_t i = 0; i < ceilings.size(); i += FloatLanes()) {
    const Floats ceiling = hn::LoadU(d, ceilings.data() + i);
    const FloatMask chosen =
        hn::And(hn::Ge(ceiling, hn::Set(d, low)), hn::Lt(ceiling, hn::Set(d, high)));
    size += Append(places, chosen, out.ids + size);
    places = hn::Add(places, hn::Set(Tag<int32_t>(), FloatLanes()));
  }
  for (ptrdiff_t i = 0; i < size; ++i) {
    out.scores[i] = tokens.scores[out.ids[i]];
    out.ids[i] = tokens.ids[out.ids[i]];
  }
  return static_cast<int32_t>(size);
}

inline float BoundTokens(Tokens tokens, int32_t size, const DrawSetting& shared_draw,
                         float* HWY_RESTRICT ceilings) {
  const DrawSetting draw = shared_draw;
  const Tag<float> d;
  const Tag<uint32_t> du;
  const rules::Words key = draw.noise.key();
  Floats sure = hn::Set(d, rules::kLowest);
  for (int32_t i = 0; i < size; i += FloatLanes()) {
    const Uints ids = LoadIndices(tokens.ids + i);
    LaneWords of_group;
    LaneWords of_token;
    SetGroupCounters(draw.noise, ids, of_group);
    SetCounters(key, hn::ShiftRight<1>(ids), draw.noise.token_tag(), of_token);
    Philox(key, of_group, of_token);
    const Uints place = hn::Xor(ids, Pick(ids, kGroupSize, of_group.x, of_group.z));
    const auto is_least = hn::Eq(hn::And(place, hn::Set(du, kGroupSize - 1)), hn::Zero(du));
    const Floats least = UniformFromBelow(Pick(ids, kGroupSize, of_group.y, of_group.w));
    const Floats more =
        UniformFromBelow(hn::IfThenZeroElse(is_least, Pick(ids, 1, of_token.y, of_token.w)));

    const Floats share = hn::Set(d, 1.0F / kGroupSize);
    const Floats low = hn::MulAdd(ExponentialFromBelow(least), share, ExponentialFromBelow(more));
    const Floats high = hn::MulAdd(ExponentialFromAbove(least), share,
                                   hn::Add(ExponentialFromAbove(more), hn::Set(d, 0x1p-29F)));
    const Floats weight = RoughWeightsAt(tokens.scores, i, size, draw.scale);
    hn::StoreU(hn::Sub(hn::Add(weight, hn::Set(d, kCeilingMargin)), FineLog2FromBelow(low)), d,
               ceilings + i);
    sure = hn::Max(sure, hn::Sub(weight, FineLog2FromBelow(high)));
  }
  return hn::GetLane(hn::MaxOfLanes(d, sure)) - (kFineLog2Error + kCeilingMargin + draw.slack);
}

inline int32_t FindFinalists(std::span<const float> ceilings, float best, int32_t* places) {
  const auto size = static_cast<int32_t>(ceilings.size());
  int32_t found = 0;
  for (int32_t first = 0; first < size; first += kGroupSize) {
    uint64_t bits = BitsAtLeast(ceilings.data() + first, best);
    if (size - first < kGroupSize) bits &= (uint64_t{1} << (size - first)) - 1;
    for (; bits != 0; bits &= bits - 1) places[found++] = first + std::countr_zero(bits);
  }
  return found;
}

}  // namespace logitd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
