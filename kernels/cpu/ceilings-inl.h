// Cheap upper bounds on z + g, which leave a draw only a few exact keys to compute.
//
// Highway includes this once for each target.
#if defined(LOGITD_KERNELS_CPU_CEILINGS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITD_KERNELS_CPU_CEILINGS_INL_H_
#undef LOGITD_KERNELS_CPU_CEILINGS_INL_H_
#else
#define LOGITD_KERNELS_CPU_CEILINGS_INL_H_
#endif

#include "hwy/highway.h"
#include "kernels/cpu/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitd::cpu::HWY_NAMESPACE {

// Covers every rounding error of a ceiling many times over.
inline constexpr float kCeilingMargin = 1.0F / 64;

// Between log2(x) - 0.087 and log2(x), rounding aside; -127 for 0.
HWY_INLINE float Log2FromBelow(float x) {
  return static_cast<float>(rules::BitCast<int32_t>(x)) * 0x1p-23F - 127;
}

// At most rules::Exponential(bits), since -ln(1 - u) >= u.
HWY_INLINE float ExponentialFromBelow(uint64_t bits) {
  return static_cast<float>(static_cast<int32_t>(bits >> 33)) * 0x1p-31F;
}

inline void BoundGroups(const Scores& row, const DrawSetting& shared_draw, GroupCeilings& out) {
  const DrawSetting draw = shared_draw;
  int32_t* HWY_RESTRICT pairs = out.pairs;
  float* HWY_RESTRICT noise = out.noise;
  float* HWY_RESTRICT ceilings = out.ceilings;
  ptrdiff_t size = 0;
  for (int32_t first = 0; first < row.groups; first += kGroupSize) {
    uint64_t bits = BitsAtLeast(row.maxima + first, draw.cut);
    for (bits = (bits | bits >> 1) & 0x5555555555555555; bits != 0; bits &= bits - 1) {
      const int32_t group = first + std::countr_zero(bits);
      std::memcpy(ceilings + 2 * size, row.maxima + group, 2 * sizeof(float));
      pairs[size++] = group / 2;
    }
  }
  out.size = static_cast<int32_t>(2 * size);

  const auto bound = [](uint64_t bits) HWY_ATTR {
    return kCeilingMargin - Log2FromBelow(ExponentialFromBelow(bits) / kGroupSize);
  };
  for (ptrdiff_t i = 0; i < Padded(size); ++i) {
    const rules::Noise::Pair bits = draw.noise.GroupPair(pairs[i]);
    noise[2 * i] = bound(bits.even);
    noise[2 * i + 1] = bound(bits.odd);
  }
  for (ptrdiff_t i = 0; i < Padded(2 * size); ++i) {
    ceilings[i] = noise[i] + (ceilings[i] >= draw.cut ? draw.scale.RoughLog2Weight(ceilings[i])
                                                      : -rules::kInfinity);
  }
}

inline int32_t GatherContenders(const Scores& row, const DrawSetting& shared_draw,
                                const GroupCeilings& groups, float low, float high, float best,
                                Tokens out) {
  const DrawSetting draw = shared_draw;
  const Tag<float> d;
  HWY_ALIGN float buffer[kGroupSize];
  HWY_ALIGN float weights[kGroupSize];
  int32_t size = 0;
  for (int32_t first = 0; first < groups.size; first += kGroupSize) {
    uint64_t bits =
        BitsAtLeast(groups.ceilings + first, low) & ~BitsAtLeast(groups.ceilings + first, high);
    for (; bits != 0; bits &= bits - 1) {
      const int32_t at = first + std::countr_zero(bits);
      if (at >= groups.size) break;
      const int32_t group = 2 * groups.pairs[at / 2] + at % 2;
      const float* scores = ReadGroup(row, group, buffer);
      for (int i = 0; i < kGroupSize; ++i) weights[i] = draw.scale.RoughLog2Weight(scores[i]);
      const Floats needed = hn::Set(d, best - groups.noise[at]);
      for (int i = 0; i < kGroupSize; i += FloatLanes()) {
        const Floats score = hn::LoadU(d, scores + i);
        const FloatMask contends =
            hn::And(hn::Ge(score, hn::Set(d, draw.cut)), hn::Ge(hn::Load(d, weights + i), needed));
        size = Append(score, contends, group * kGroupSize + i, out, size);
      }
    }
  }
  return size;
}

inline void BoundTokens(Tokens tokens, int32_t size, const DrawSetting& shared_draw,
                        float* HWY_RESTRICT ceilings) {
  const DrawSetting draw = shared_draw;
  for (int32_t i = 0; i < Padded(size); ++i) {
    const int32_t token = tokens.ids[i];
    const uint64_t group_bits = draw.noise.GroupBits(token >> rules::kGroupBits);
    const float least = ExponentialFromBelow(group_bits) / kGroupSize;
    const float more = ExponentialFromBelow(draw.noise.TokenBits(token));
    const bool is_least = (token & (kGroupSize - 1)) == rules::LeastPosition(group_bits);
    ceilings[i] = draw.scale.RoughLog2Weight(tokens.scores[i]) + kCeilingMargin -
                  Log2FromBelow(least + (is_least ? 0.0F : more));
  }
}

inline bool BoundResiduals(const Scores& row, const rules::Scale& shared_scale, float cut,
                           uint64_t kept_weight, const Scores& q, float* HWY_RESTRICT bounds) {
  const rules::Scale scale = shared_scale;
  HWY_ALIGN float score_buffer[kGroupSize];
  HWY_ALIGN float q_buffer[kGroupSize];
  int32_t valid = 0;
  for (int32_t group = 0; group < q.groups; ++group, bounds += kGroupSize) {
    const float* qs = ReadGroup(q, group, q_buffer);
    for (int i = 0; i < kGroupSize; ++i) valid += rules::IsDraftProbability(qs[i]) ? 1 : 0;
    if (group >= row.groups || row.maxima[group] < cut) {
      for (int i = 0; i < kGroupSize; ++i) bounds[i] = -rules::kInfinity;
      continue;
    }
    const float* scores = ReadGroup(row, group, score_buffer);
    for (int i = 0; i < kGroupSize; ++i) {
      const double p = rules::Probability(scale, Admit(scores[i], cut), kept_weight);
      const auto residual = static_cast<float>(p - qs[i]);
      const float bound = (Log2FromBelow(residual) + 0.1F) * static_cast<float>(rules::kLn2);
      bounds[i] = residual > 0 ? bound : -rules::kInfinity;
    }
  }
  return valid == q.length;
}

}  // namespace logitd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
