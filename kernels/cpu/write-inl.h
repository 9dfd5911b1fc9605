// Writes Filter's rows. Each group is read before it is written, so the output may be the input.
//
// Highway includes this once for each target.
#if defined(LOGITD_KERNELS_CPU_WRITE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOGITD_KERNELS_CPU_WRITE_INL_H_
#undef LOGITD_KERNELS_CPU_WRITE_INL_H_
#else
#define LOGITD_KERNELS_CPU_WRITE_INL_H_
#endif

#include "hwy/highway.h"
#include "kernels/cpu/groups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace logitd::cpu::HWY_NAMESPACE {

template <typename T>
HWY_INLINE void Fill(T value, T* begin, T* end) {
  const Tag<T> d;
  const auto lanes = static_cast<ptrdiff_t>(hn::Lanes(d));
  if (end - begin < lanes) {
    for (; begin < end; ++begin) *begin = value;
    return;
  }
  // The ends overlap the rest, whose stores then never straddle two cache lines.
  const auto values = hn::Set(d, value);
  hn::StoreU(values, d, begin);
  begin += lanes - reinterpret_cast<uintptr_t>(begin) / sizeof(T) % lanes;
#if HWY_ARCH_X86_64 && HWY_TARGET != HWY_SCALAR
  // A string store starts slowly, but does not first read the lines that it overwrites.
  if (size_t words = (end - begin) * sizeof(T) / sizeof(uint64_t); words >= 512) {
    const uint64_t word = hn::GetLane(hn::BitCast(Tag<uint64_t>(), values));
    asm volatile("rep stosq" : "+D"(begin), "+c"(words) : "a"(word) : "memory");
  }
#endif
  for (; begin + lanes < end; begin += lanes) hn::StoreU(values, d, begin);
  hn::StoreU(values, d, end - lanes);
}

// keep(first slot, size, scores, out) fills a group that holds a kept token.
template <typename T, typename Keep>
HWY_INLINE void WriteRow(const Scores& row, float cut, T dropped, int32_t columns, T* out,
                         Keep keep) {
  const int32_t length = row.length;
  int32_t written = 0;
  ForEachGroup(row, cut, [&](int32_t group, const float* scores) HWY_ATTR {
    const int32_t first = group * kGroupSize;
    Fill(dropped, out + written, out + first);
    written = rules::Min(first + kGroupSize, length);
    keep(first, written - first, scores, out + first);
  });
  Fill(dropped, out + written, out + columns);
}

// Calls see(values) with each vector that it writes.
template <typename Bits, typename See>
HWY_INLINE void WriteGroup(const Bits* logits, uint64_t kept, Bits dropped, Bits* out, See see) {
  const Tag<Bits> d;
  for (size_t i = 0; i < kGroupSize; i += hn::Lanes(d)) {
    const auto values =
        hn::IfThenElse(LanesOfBits(d, kept >> i), hn::LoadU(d, logits + i), hn::Set(d, dropped));
    see(values);
    hn::StoreU(values, d, out + i);
  }
}

// For a last group that is not whole.
template <typename Bits, typename See>
HWY_INLINE void WriteTail(const Bits* logits, int32_t size, uint64_t kept, Bits dropped, Bits* out,
                          See see) {
  HWY_ALIGN Bits group[kGroupSize] = {};
  std::memcpy(group, logits, size * sizeof(Bits));
  WriteGroup(group, kept, dropped, group, see);
  std::memcpy(out, group, size * sizeof(Bits));
}

template <typename Bits>
LogitdRowStatus WriteAllowedAs(const Scores& shared_row, int32_t columns, void* output) {
  const Scores row = shared_row;
  const Tag<Bits> d;
  const hn::RebindToSigned<Tag<Bits>> di;
  const auto dropped = static_cast<Bits>(MinusInfinityBits(row.dtype));
  const auto* logits = static_cast<const Bits*>(row.data);
  auto* out = static_cast<Bits*>(output);
  // As signed bits only a NaN is above +inf. As unsigned ones only a NaN is above -inf, and every
  // allowed score is below it.
  auto signed_most = hn::Zero(di);
  auto most = hn::Zero(d);
  auto least = hn::Set(d, dropped);
  const auto see = [&](hn::Vec<Tag<Bits>> values) HWY_ATTR {
    signed_most = hn::Max(signed_most, hn::BitCast(di, values));
    most = hn::Max(most, values);
    least = hn::Min(least, values);
  };
  const int32_t whole = row.length / kGroupSize * kGroupSize;
  for (int32_t first = 0; first < whole; first += kGroupSize) {
    PrefetchAhead(logits + first);
    WriteGroup(logits + first, MaskBitsOf(row, first / kGroupSize), dropped, out + first, see);
  }
  WriteTail(logits + whole, row.length - whole, TailBitsOf(row), dropped, out + whole, see);
  Fill(dropped, out + row.length, out + columns);

  const auto infinity = hn::BitCast(di, hn::Set(d, static_cast<Bits>(InfinityBits(row.dtype))));
  if (!hn::AllFalse(di, hn::Gt(signed_most, infinity)) ||
      !hn::AllFalse(d, hn::Gt(most, hn::Set(d, dropped)))) {
    return LOGITD_ROW_NAN;
  }
  return hn::AllTrue(d, hn::Eq(least, hn::Set(d, dropped))) ? LOGITD_ROW_EMPTY : LOGITD_ROW_OK;
}

inline LogitdRowStatus WriteAllowed(const Scores& row, int32_t columns, void* out) {
  return (row.dtype == LOGITD_F32 ? WriteAllowedAs<uint32_t>
                                  : WriteAllowedAs<uint16_t>)(row, columns, out);
}

template <typename Bits>
void WriteKeptAs(const Scores& row, float cut, int32_t columns, void* out) {
  const auto dropped = static_cast<Bits>(MinusInfinityBits(row.dtype));
  const auto* logits = static_cast<const Bits*>(row.data);
  WriteRow(row, cut, dropped, columns, static_cast<Bits*>(out),
           [=](int32_t first, int32_t size, const float* scores, Bits* values) HWY_ATTR {
             const uint64_t kept = BitsAtLeast(scores, cut);
             const auto ignore = [](hn::Vec<Tag<Bits>> /*values*/) HWY_ATTR {};
             PrefetchAhead(values);
             if (size < kGroupSize)
               return WriteTail(logits + first, size, kept, dropped, values, ignore);
             WriteGroup(logits + first, kept, dropped, values, ignore);
           });
}

inline void WriteKept(const Scores& row, float cut, int32_t columns, void* out) {
  (row.dtype == LOGITD_F32 ? WriteKeptAs<uint32_t> : WriteKeptAs<uint16_t>)(row, cut, columns, out);
}

inline void WriteLogprobs(const Scores& row, const rules::Scale& scale, float cut, double log_total,
                          int32_t columns, float* out) {
  WriteRow(row, cut, -rules::kInfinity, columns, out,
           [=](int32_t /*first*/, int32_t size, const float* scores, float* values) HWY_ATTR {
             HWY_ALIGN float logprobs[kGroupSize];
             for (int32_t i = 0; i < kGroupSize; ++i) {
               const float logprob = rules::Logprob(scale, scores[i], log_total);
               logprobs[i] = scores[i] >= cut ? logprob : -rules::kInfinity;
             }
             std::memcpy(values, logprobs, size * sizeof(float));
           });
}

}  // namespace logitd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
