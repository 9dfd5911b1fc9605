// The random bits of rules::Noise, for a vector of indices at a time.
//
// Highway includes this once for each target.
#if defined(LOGITD_KERNELS_CPU_PHILOX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITD_KERNELS_CPU_PHILOX_INL_H_
#undef LOGITD_KERNELS_CPU_PHILOX_INL_H_
#else
#define LOGITD_KERNELS_CPU_PHILOX_INL_H_
#endif

#include "hwy/highway.h"
#include "kernels/cpu/groups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitd::cpu::HWY_NAMESPACE {

using Uints = hn::Vec<Tag<uint32_t>>;

// rules::Words for each lane. In arrays, since not every target's vectors can be members.
struct LaneWords {
  HWY_ALIGN uint32_t x[hn::MaxLanes(Tag<uint32_t>())];
  HWY_ALIGN uint32_t y[hn::MaxLanes(Tag<uint32_t>())];
  HWY_ALIGN uint32_t z[hn::MaxLanes(Tag<uint32_t>())];
  HWY_ALIGN uint32_t w[hn::MaxLanes(Tag<uint32_t>())];
};

// The counters of rules::Noise.
HWY_INLINE void SetCounters(const rules::Words& key, Uints indices, uint32_t tag, LaneWords& out) {
  const Tag<uint32_t> d;
  hn::Store(indices, d, out.x);
  hn::Store(hn::Set(d, tag), d, out.y);
  hn::Store(hn::Set(d, key.z), d, out.z);
  hn::Store(hn::Set(d, key.w), d, out.w);
}

#if HWY_TARGET == HWY_SCALAR

HWY_INLINE void Philox(const rules::Words& key, LaneWords& a, LaneWords& b) {
  for (LaneWords* lane : {&a, &b}) {
    const rules::Words words =
        rules::Philox({lane->x[0], lane->y[0], lane->z[0], lane->w[0]}, key.x, key.y);
    *lane = {{words.x}, {words.y}, {words.z}, {words.w}};
  }
}

#else

// The multiplier takes only even lanes, so odd ones hold nothing of use here.
HWY_INLINE void PhiloxRound(LaneWords& state, uint32_t key_low, uint32_t key_high) {
  const Tag<uint32_t> d;
  const Uints first =
      hn::BitCast(d, hn::MulEven(hn::Load(d, state.x), hn::Set(d, rules::kPhiloxFactorX)));
  const Uints second =
      hn::BitCast(d, hn::MulEven(hn::Load(d, state.z), hn::Set(d, rules::kPhiloxFactorZ)));
  hn::Store(hn::Xor3(hn::Shuffle2301(second), hn::Load(d, state.y), hn::Set(d, key_low)), d,
            state.x);
  hn::Store(hn::Xor3(hn::Shuffle2301(first), hn::Load(d, state.w), hn::Set(d, key_high)), d,
            state.z);
  hn::Store(second, d, state.y);
  hn::Store(first, d, state.w);
}

HWY_INLINE void TakeOddLanes(const LaneWords& counters, LaneWords& odd) {
  const Tag<uint32_t> d;
  hn::Store(hn::Shuffle2301(hn::Load(d, counters.x)), d, odd.x);
  // Every lane of the other words is the same.
  hn::Store(hn::Load(d, counters.y), d, odd.y);
  hn::Store(hn::Load(d, counters.z), d, odd.z);
  hn::Store(hn::Load(d, counters.w), d, odd.w);
}

HWY_INLINE void PutOddLanes(const LaneWords& odd, LaneWords& words) {
  const Tag<uint32_t> d;
  const auto put = [d](const uint32_t* from, uint32_t* to) HWY_ATTR {
    hn::Store(hn::OddEven(hn::Shuffle2301(hn::Load(d, from)), hn::Load(d, to)), d, to);
  };
  put(odd.x, words.x);
  put(odd.y, words.y);
  put(odd.z, words.z);
  put(odd.w, words.w);
}

// Turns two vectors of counters into their bits. With fewer, the multiplier would mostly wait.
HWY_INLINE void Philox(const rules::Words& key, LaneWords& a, LaneWords& b) {
  LaneWords odd_a;
  LaneWords odd_b;
  TakeOddLanes(a, odd_a);
  TakeOddLanes(b, odd_b);
#pragma GCC unroll 10
  for (uint32_t round = 0; round < rules::kPhiloxRounds; ++round) {
    const uint32_t low = key.x + round * rules::kPhiloxStepLow;
    const uint32_t high = key.y + round * rules::kPhiloxStepHigh;
    PhiloxRound(a, low, high);
    PhiloxRound(odd_a, low, high);
    PhiloxRound(b, low, high);
    PhiloxRound(odd_b, low, high);
  }
  PutOddLanes(odd_a, a);
  PutOddLanes(odd_b, b);
}

#endif

}  // namespace logitd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
