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

// keep(first token, size, scores, out) fills a group that holds a kept token.
template <typename T, typename Keep>
HWY_INLINE void WriteRow(const Scores& row, float cut, T dropped, int32_t columns, T* out,
                         Keep keep) {
  int32_t written = 0;
  const auto drop_until = [&](int32_t end) HWY_ATTR {
    for (int32_t i = written; i < end; ++i) out[i] = dropped;
  };
  ForEachGroup(row, cut, [&](int32_t group, const float* scores) HWY_ATTR {
    const int32_t first = group * kGroupSize;
    drop_until(first);
    written = rules::Min(first + kGroupSize, row.length);
    HWY_ALIGN T values[kGroupSize];
    if (written - first == kGroupSize) {
      keep(first, kGroupSize, scores, values);
      std::memcpy(out + first, values, sizeof(values));
    } else {
      keep(first, written - first, scores, values);
      std::memcpy(out + first, values, (written - first) * sizeof(T));
    }
  });
  drop_until(columns);
}

template <typename Bits>
void WriteKeptAs(const Scores& row, float cut, int32_t columns, void* out) {
  const auto dropped = static_cast<Bits>(InfinityBits(row.dtype) | 1U << (8 * sizeof(Bits) - 1));
  const auto* logits = static_cast<const Bits*>(row.data);
  WriteRow(row, cut, dropped, columns, static_cast<Bits*>(out),
           [=](int32_t first, int32_t size, const float* scores, Bits* values) HWY_ATTR {
             for (int32_t i = 0; i < size; ++i) {
               const Bits logit = logits[first + i];
               values[i] = scores[i] >= cut ? logit : dropped;
             }
           });
}

inline void WriteKept(const Scores& row, float cut, int32_t columns, void* out) {
  (row.dtype == LOGITD_F32 ? WriteKeptAs<uint32_t> : WriteKeptAs<uint16_t>)(row, cut, columns, out);
}

inline void WriteLogprobs(const Scores& row, const rules::Scale& scale, float cut, double log_total,
                          int32_t columns, float* out) {
  WriteRow(row, cut, -rules::kInfinity, columns, out,
           [=](int32_t /*first*/, int32_t size, const float* scores, float* values) HWY_ATTR {
             for (int32_t i = 0; i < size; ++i) {
               const float logprob = rules::Logprob(scale, scores[i], log_total);
               values[i] = scores[i] >= cut ? logprob : -rules::kInfinity;
             }
           });
}

}  // namespace logitd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
