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
__device__ __forceinline__ Decision Decide(const FilterJob& job, const Overview& overview) {
  const Plan& plan = Shared().plan;
  const int32_t status = plan.valid ? overview.Status() : LOGITD_ROW_INVALID;
  if (IsWriter()) job.statuses[SlotIndex(job.batch)] = status;
  if (status != LOGITD_ROW_OK) return {.cut = NAN};

  Truncation<Format, Use::kCut> truncation(overview);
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

  __device__ Writer(const FilterJob& job, int64_t index, const Row& row)
      : row_(row),
        begin_(Team::IsLeader() ? 0 : FirstToken<Format>(row, row.begin)),
        end_(Team::Rank() == Team::Size() - 1 ? static_cast<int32_t>(job.batch.logits.columns)
                                              : FirstToken<Format>(row, row.end)),
        processed_(job.processed),
        output_(static_cast<char*>(job.output) +
                index * job.output_stride * (processed_ ? sizeof(float) : sizeof(Element))),
        is_aligned_((output_ - static_cast<const char*>(row.data)) % sizeof(Chunk) == 0) {}

  // Where the plan will keep few tokens, the others can be written while the row is read.
  __device__ bool Blanks() const {
    const rules::Filters filters = Shared().plan.Filters();
    const bool keeps_few = filters.IsGreedy() || filters.HasTopK(row_.length / kTokensPerKept);
    return keeps_few && !processed_ && is_aligned_ && output_ != row_.data;
  }

  // Writes a chunk as if nothing of it were kept.
  __device__ void Blank(int32_t id) const {
    if (id < row_.end) OutputChunk(id) = ChunkOf(Format::kMinusInfinity);
  }

  // For a whole warp, with consecutive IDs.
  __device__ __forceinline__ void PutChunk(int32_t id, const Chunk& chunk) const {
    if (is_aligned_) {
      if (id < row_.end) OutputChunk(id) = chunk;
      return;
    }
    // The output is aligned differently. The lanes swap elements, so that they write side by side.
    Chunk* of_warp = reinterpret_cast<Chunk*>(Shared().bins) + WarpId() * 32;
    of_warp[LaneId()] = chunk;
    __syncwarp();
    const int32_t count = (row_.end - (id - LaneId())) * Format::kPerChunk;
    Element* out = reinterpret_cast<Element*>(output_) + FirstToken<Format>(row_, id - LaneId());
#pragma unroll
    for (int i = 0; i < Format::kPerChunk; ++i) {
      const int at = 32 * i + LaneId();
      if (at < count) out[at] = reinterpret_cast<const Element*>(of_warp)[at];
    }
    __syncwarp();
  }

  __device__ __forceinline__ void Write(const Decision& decision, bool is_blanked) const {
    // In place, an edited token's logit is about to be overwritten: its entry takes its output.
    ForOwnEdits([&](Entry& entry) {
      const uint32_t bits = OutputBits(decision, entry.score, Elements<Format>(row_)[entry.token]);
      entry.score = __uint_as_float(bits);
    });
    if (processed_) {
      WriteElements<2 * kLoadsInFlight>(decision, begin_, end_);
    } else {
      if (is_blanked) {
        WriteKeptChunks(decision.cut);
      } else {
        WriteChunks(decision.cut);
      }
      WriteAroundChunks(decision);
    }
    ForOwnEdits([&](const Entry& entry) { Put(entry.token, __float_as_uint(entry.score)); });
  }

  __device__ __forceinline__ void WriteAroundChunks(const Decision& decision) const {
    if (row_.own_head > 0) WriteElements<1>(decision, begin_, FirstToken<Format>(row_, row_.begin));
    WriteElements<1>(decision, FirstToken<Format>(row_, row_.end), end_);
  }

 private:
  __device__ Chunk& OutputChunk(int32_t id) const {
    return *reinterpret_cast<Chunk*>(reinterpret_cast<Element*>(output_) +
                                     FirstToken<Format>(row_, id));
  }

  __device__ __forceinline__ void WriteKeptChunks(float cut) const {
    const auto floor_from = [cut](int32_t /*token*/) { return cut; };
    VisitChunks<Format>(InBins(), floor_from, [&](int32_t first_token, const auto& scores) {
#pragma unroll
      for (int i = 0; i < Format::kPerChunk; ++i) {
        if (scores[i] >= cut) Put(first_token + i, Format::BitsOf(scores[i]));
      }
    });
  }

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
    return Summaries(row_).Of(chunk) >= cut;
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

  template <int kInFlight>
  __device__ __forceinline__ void WriteElements(const Decision& decision, int32_t begin,
                                                int32_t end) const {
#pragma unroll 1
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

// With nothing but a mask to apply, the row is written as it is read. Returns its status.
template <typename Format>
__device__ __forceinline__ int32_t ApplyMask(const FilterJob& job, const Slot& slot, Row& row) {
  row.overlay.mask = rules::MaskFor(job.batch.bitmask, slot.row);
  const Writer<Format> writer(job, slot.row, row);
  const Entry edge = OwnEdge<Format>(row, Thread());
  Chunk peaks = ChunkOf(Format::kMinusInfinity);
  ForEachTile<Format>(row, [&](int32_t first_id, Chunk(&chunks)[kTileSlots]) {
#pragma unroll
    for (int i = 0; i < kTileSlots; ++i) {
      writer.PutChunk(first_id + i * kThreads, chunks[i]);
      Format::Raise(peaks, chunks[i]);
    }
  });
  const float highest =
      HighestOf(Crew::OfTeam(), MaxOrNan(Format::HighestOrNan(peaks), edge.score));
  return row.overlay.mask.valid ? Overview{highest}.Status() : LOGITD_ROW_INVALID;
}

// Follows StartRow.
template <typename Format>
__device__ __forceinline__ Overview Read(const FilterJob& job, const Slot& slot, Row row) {
  MakePlan(job.batch, job.fields, slot, row, [](const Plan&) { return true; });
  const Writer<Format> writer(job, slot.row, row);
  const bool blanks = writer.Blanks();
  return ReadRow<Format>(row, 0, [&](int32_t id, const Chunk& /*chunk*/) {
    if (blanks) writer.Blank(id);
  });
}

template <typename Format>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    FilterKernel(const __grid_constant__ FilterJob job) {
  const Slot slot = OpenSlot(job.batch);
  Row row = StartRow<Format>(job.batch, slot);
  Decision decision{.cut = NAN};
  if (job.only_masks) {
    const int32_t status = ApplyMask<Format>(job, slot, row);
    if (IsWriter()) job.statuses[slot.index] = status;
    if (status == LOGITD_ROW_OK) [[likely]] {
      return Writer<Format>(job, slot.row, row).WriteAroundChunks({.cut = rules::kLowest});
    }
    KeepRow(row);
    __syncthreads();
  } else {
    decision = Decide<Format>(job, Read<Format>(job, slot, row));
  }

  // Nobody reads another's edits after this.
  row = Shared().row;
  if (row.overlay.edit_count > 0) Crew::OfTeam().Sync();
  const Writer<Format> writer(job, SlotIndex(job.batch), row);
  writer.Write(decision, !job.only_masks && writer.Blanks());
}

}  // namespace

cudaError_t LaunchFilter(const FilterJob& job, cudaStream_t stream) {
  return WithFormat(job.batch.logits.dtype, [&]<typename Format>(Format) {
    return GridOf<FilterKernel<Format>>(kBytesWithoutDraws).LaunchBatch(job, stream);
  });
}

}  // namespace logitd::cuda
