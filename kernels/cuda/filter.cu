// Filter: finds a row's cut, and writes the row. Only the chunks that hold a kept token are read
// twice.
#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/plan.cuh"
#include "kernels/cuda/slot.cuh"
#include "kernels/cuda/summarize.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/totals.cuh"
#include "kernels/cuda/truncation.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/rules/probability.h"

namespace logitd::cuda {
namespace {

struct Decision {
  float cut;  // NaN for a failed row, which keeps nothing.
  rules::Scale scale;
  double log_total;
};

template <typename Format>
__device__ __forceinline__ Decision Decide(const FilterJob& job, const Slot& slot,
                                           const Overview& overview) {
  const Plan& plan = Shared().plan;
  const int32_t status = plan.valid ? overview.Status() : LOGITD_ROW_INVALID;
  if (IsWriter()) job.statuses[slot.index] = status;
  if (status != LOGITD_ROW_OK) return {.cut = NAN};

  Truncation<Format, /*kDraws=*/false> truncation(overview);
  truncation.ApplyTopP();
  Decision decision{.cut = truncation.cut(), .scale = plan.draw_scale.At(overview.highest)};
  if (job.processed) {
    decision.log_total =
        rules::LogTotal(TotalWeight(truncation.source(), decision.cut, decision.scale));
  }
  return decision;
}

// Writes one member's part of the output: the tokens of its slice, and any before or after all.
template <typename Format>
class Writer {
 public:
  using Element = typename Format::Element;

  __device__ Writer(const FilterJob& job, const Slot& slot, const Row& row)
      : row_(row),
        begin_(Team::IsLeader() ? 0 : FirstToken<Format>(row, row.begin)),
        end_(Team::Rank() == Team::Size() - 1 ? static_cast<int32_t>(job.batch.logits.columns)
                                              : FirstToken<Format>(row, row.end)),
        processed_(job.processed),
        output_(static_cast<char*>(job.output) +
                slot.row * job.output_stride * (processed_ ? sizeof(float) : sizeof(Element))),
        is_aligned_((output_ - static_cast<const char*>(row.data)) % sizeof(Chunk) == 0) {}

  __device__ bool WritesChunks() const { return !processed_; }

  // For a whole warp, with consecutive IDs.
  __device__ __forceinline__ void PutChunk(int32_t id, const Chunk& chunk) const {
    Element* out = reinterpret_cast<Element*>(output_) + FirstToken<Format>(row_, id);
    if (is_aligned_) {
      if (id < row_.end) {
        *reinterpret_cast<uint4*>(out) = {chunk.words[0], chunk.words[1], chunk.words[2],
                                          chunk.words[3]};
      }
      return;
    }
    // The output is aligned differently. The lanes swap elements, so that they write side by side.
    Chunk* of_warp = reinterpret_cast<Chunk*>(Shared().bins) + WarpId() * 32;
    of_warp[LaneId()] = chunk;
    __syncwarp();
    const int32_t count = (row_.end - (id - LaneId())) * Format::kPerChunk;
    out -= LaneId() * Format::kPerChunk;
#pragma unroll
    for (int i = 0; i < Format::kPerChunk; ++i) {
      const int at = 32 * i + LaneId();
      if (at < count) out[at] = reinterpret_cast<const Element*>(of_warp)[at];
    }
    __syncwarp();
  }

  __device__ __forceinline__ void Write(const Decision& decision, bool chunks_are_written) const {
    // In place, an edited token's logit is about to be overwritten: its entry takes its output.
    ForOwnEdits([&](Entry& entry) {
      const uint32_t bits = OutputBits(decision, entry.score, Elements<Format>(row_)[entry.token]);
      entry.score = __uint_as_float(bits);
    });
    if (WritesChunks()) {
      if (!chunks_are_written) WriteChunks(decision.cut);
      WriteElements(decision, begin_, FirstToken<Format>(row_, row_.begin));
      WriteElements(decision, FirstToken<Format>(row_, row_.end), end_);
    } else {
      WriteElements(decision, begin_, end_);
    }
    ForOwnEdits([&](const Entry& entry) { Put(entry.token, __float_as_uint(entry.score)); });
  }

 private:
  // Stands between two barriers.
  template <typename Use>
  __device__ __forceinline__ void ForOwnEdits(Use use) const {
    const Overlay& overlay = row_.overlay;
    if (overlay.edit_count == 0) return;
    __syncthreads();
    for (int32_t i = Thread(); i < overlay.edit_count; i += kThreads) {
      Entry& entry = overlay.edits[i];
      if (entry.token >= begin_ && entry.token < end_) use(entry);
    }
    __syncthreads();
  }

  __device__ bool MayKeep(int32_t chunk, float cut) const {
    return Shared().summaries[(chunk - row_.begin) >> row_.span_bits] >= cut;
  }

  __device__ __forceinline__ void WriteChunks(float cut) const {
    VisitSlice<Format>(
        row_, InList(), [&](int32_t id) { return MayKeep(id, cut); },
        [&](int32_t id, Chunk& chunk) {
          float scores[Format::kPerChunk];
          Unpack<Format>(chunk, scores);
          const auto is_kept = [cut](int32_t /*token*/, float score) { return score >= cut; };
          Format::Keep(Choose(0, scores, is_kept), chunk);
          PutChunk(id, chunk);
        });
  }

  __device__ __forceinline__ void WriteElements(const Decision& decision, int32_t begin,
                                                int32_t end) const {
    constexpr int kInFlight = 2 * kLoadsInFlight;
    for (int32_t base = begin + Thread(); base < end; base += kThreads * kInFlight) {
      Element logits[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int32_t token = base + i * kThreads;
        const int32_t chunk = (token - row_.head) >> Format::kChunkBits;
        const bool is_summarized = chunk >= row_.begin && chunk < row_.end;
        const bool is_needed = token < min(end, row_.length) &&
                               (!is_summarized || MayKeep(chunk, decision.cut)) &&
                               row_.overlay.mask.Allows(token);
        logits[i] = is_needed ? Elements<Format>(row_)[token]
                              : static_cast<Element>(Format::kMinusInfinity);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (const int32_t token = base + i * kThreads; token < end) {
          Put(token, OutputBits(decision, Format::Score(logits[i]), logits[i]));
        }
      }
    }
  }

  __device__ uint32_t OutputBits(const Decision& decision, float score, Element logit) const {
    if (!(score >= decision.cut)) return processed_ ? F32::kMinusInfinity : Format::kMinusInfinity;
    if (!processed_) return logit;
    return __float_as_uint(rules::Logprob(decision.scale, score, decision.log_total));
  }

  __device__ void Put(int32_t token, uint32_t bits) const {
    if (processed_) {
      reinterpret_cast<uint32_t*>(output_)[token] = bits;
    } else {
      reinterpret_cast<Element*>(output_)[token] = static_cast<Element>(bits);
    }
  }

  const Row& row_;
  int32_t begin_;
  int32_t end_;
  bool processed_;
  char* output_;
  bool is_aligned_;  // As the input is.
};

template <typename Format>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    FilterKernel(const __grid_constant__ FilterJob job) {
  WaitForInputs(job.batch);
  Boards::Open();
  const Slot slot = FindSlot(job.batch);
  const Row row = OpenRow<Format>(job.batch, job.fields, slot, [](const Plan&) { return true; });
  const rules::Filters filters = Shared().plan.Filters();

  // With nothing but a mask to apply, the chunks can be written at once.
  const Writer<Format> early(job, slot, row);
  const bool only_masks = early.WritesChunks() && row.overlay.edit_count == 0 &&
                          !filters.IsGreedy() && !filters.HasTopK(row.length) &&
                          !filters.HasTopP() && filters.min_p == 0;
  const Overview overview = ReadRow<Format>(row, 0, [&](int32_t id, const Chunk& chunk) {
    if (only_masks) early.PutChunk(id, chunk);
  });

  const Decision decision = Decide<Format>(job, slot, overview);
  // Nobody reads another's slice or edits after this.
  Crew::OfTeam().Sync();

  const Row read = Shared().row;
  Writer<Format>(job, slot, read).Write(decision, only_masks && !isnan(decision.cut));
}

}  // namespace

cudaError_t LaunchFilter(const FilterJob& job, cudaStream_t stream) {
  return WithFormat(job.batch.logits.dtype, [&]<typename Format>(Format) {
    return GridOf<FilterKernel<Format>>(kBytesWithoutDraws).LaunchBatch(job, stream);
  });
}

}  // namespace logitd::cuda
