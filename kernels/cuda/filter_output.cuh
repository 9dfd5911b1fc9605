// How the two Filter kernels write a row.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/slot.cuh"
#include "kernels/cuda/summaries.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/probability.h"

namespace logitd::cuda {

struct Decision {
  float cut;  // NaN for a failed row, which keeps nothing.
  rules::Scale scale;
  double log_total;
};

// Where a team's row goes.
struct Target {
  char* data;
  int32_t columns;
  bool processed;
};

template <typename Format>
__device__ __forceinline__ Target TargetOf(const FilterJob& job) {
  const int64_t bytes = job.processed ? sizeof(float) : sizeof(typename Format::Element);
  return {static_cast<char*>(job.output) + SlotIndex(job.batch) * job.output_stride * bytes,
          static_cast<int32_t>(job.batch.logits.columns), job.processed};
}

// Writes one member's part of the output: the tokens of its slice, and any before or after all.
template <typename Format>
class Writer {
 public:
  using Element = typename Format::Element;

  __device__ Writer(const Target& target, const Row& row)
      : row_(row),
        begin_(Team::IsLeader() ? 0 : FirstToken<Format>(row, row.begin)),
        end_(Team::Rank() == Team::Size() - 1 ? target.columns : FirstToken<Format>(row, row.end)),
        processed_(target.processed),
        output_(target.data),
        is_aligned_((output_ - static_cast<const char*>(row.data)) % sizeof(Chunk) == 0) {}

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

  __device__ __forceinline__ void Write(const Decision& decision) const {
    // In place, an edited token's logit is about to be overwritten: its entry takes its output.
    ForOwnEdits([&](Entry& entry) {
      const uint32_t bits = OutputBits(decision, entry.score, Elements<Format>(row_)[entry.token]);
      entry.score = __uint_as_float(bits);
    });
    if (processed_) {
      WriteElements<2 * kLoadsInFlight>(decision, begin_, end_);
    } else {
      WriteChunks(decision.cut);
      if (row_.own_head > 0)
        WriteElements<1>(decision, begin_, FirstToken<Format>(row_, row_.begin));
      WriteElements<1>(decision, FirstToken<Format>(row_, row_.end), end_);
    }
    ForOwnEdits([&](const Entry& entry) { Put(entry.token, __float_as_uint(entry.score)); });
  }

  __device__ void Put(int32_t token, uint32_t bits) const {
    if (processed_) {
      reinterpret_cast<uint32_t*>(output_)[token] = bits;
    } else {
      reinterpret_cast<Element*>(output_)[token] = static_cast<Element>(bits);
    }
  }

  // Writes -inf for this member's tokens from one on.
  __device__ void Blank(int32_t from) const {
    from = max(from, begin_);
    ForThreads(end_ - from, [&](int32_t i) { Put(from + i, Format::kMinusInfinity); });
  }

 private:
  __device__ Chunk& OutputChunk(int32_t id) const {
    return *reinterpret_cast<Chunk*>(reinterpret_cast<Element*>(output_) +
                                     FirstToken<Format>(row_, id));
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

  // Clears an output that is aligned differently, and so is not the input, in chunks of its own.
  __device__ __forceinline__ void ClearUnalignedChunks() const {
    const int32_t first = FirstToken<Format>(row_, row_.begin);
    const int32_t end = FirstToken<Format>(row_, row_.end);
    Element* out = reinterpret_cast<Element*>(output_) + first;
    const int32_t lead = TokensToChunk<Format>(out);
    ForThreads(row_.end - row_.begin - 1, [&](int32_t i) {
      reinterpret_cast<Chunk*>(out + lead)[i] = ChunkOf(Format::kMinusInfinity);
    });
    if (Thread() < Format::kPerChunk && end > first) {
      Put((Thread() < lead ? first : end - Format::kPerChunk) + Thread(), Format::kMinusInfinity);
    }
    __syncthreads();
  }

  __device__ __forceinline__ void WriteKept(int32_t id, const Chunk& logits, float cut) const {
    const int32_t first_token = FirstToken<Format>(row_, id);
    float scores[Format::kPerChunk];
    Unpack<Format>(logits, scores);
    uint32_t kept =
        Choose(0, scores, [cut](int32_t /*token*/, float score) { return score >= cut; });
    if (row_.overlay.mask.present) kept &= MaskWindow(row_.overlay.mask, first_token).Bits();
    if (is_aligned_) {
      Chunk chunk = logits;
      Format::Keep(kept, chunk);
      OutputChunk(id) = chunk;
      return;
    }
#pragma unroll
    for (int i = 0; i < Format::kPerChunk; ++i) {
      if ((kept & (1U << i)) != 0)
        reinterpret_cast<Element*>(output_)[first_token + i] = Format::BitsOf(scores[i]);
    }
  }

  // Only chunks that may hold a kept token are read again.
  __device__ __forceinline__ void WriteChunks(float cut) const {
    if (!is_aligned_) ClearUnalignedChunks();
    const Summaries summaries(row_);
#pragma unroll 1
    for (int tile = 0; OwnChunk(row_, tile) < row_.end; ++tile) {
      const auto of_tile = summaries.OfTile(tile);
      bool may_keep[kTileSlots];
      uint4 logits[kTileSlots];
#pragma unroll
      for (int i = 0; i < kTileSlots; ++i) {
        const int32_t id = OwnChunk(row_, tile, i);
        may_keep[i] = of_tile.of[i] >= cut && id < row_.end;
        if (may_keep[i]) logits[i] = __ldg(row_.chunks + id);
        if (!may_keep[i] && is_aligned_ && id < row_.end)
          OutputChunk(id) = ChunkOf(Format::kMinusInfinity);
      }
#pragma unroll
      for (int i = 0; i < kTileSlots; ++i) {
        if (may_keep[i]) WriteKept(OwnChunk(row_, tile, i), rules::BitCast<Chunk>(logits[i]), cut);
      }
    }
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

  const Row& row_;
  int32_t begin_;
  int32_t end_;
  bool processed_;
  char* output_;
  bool is_aligned_;  // As the input is.
};

}  // namespace logitd::cuda
