// Turns a row's lists (allowed and banned IDs, biases, history) into an Overlay: a mask of the
// tokens that keep their logit, and an entry for each token that gets another score.
//
// The work is in proportion to the lists, plus a bit for each token of the vocabulary.
#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/slot.cuh"
#include "kernels/rules/arrays.h"
#include "kernels/rules/edits.h"
#include "kernels/rules/parameters.h"

namespace logitd::cuda {
namespace {

constexpr int kWordsPerThread = kEditTileWords / kThreads;
constexpr int32_t kTileTokens = kEditTileWords * 32;

// A bit for each token of one tile of the vocabulary.
struct Bitmaps {
  uint32_t allowed[kEditTileWords];
  uint32_t seen[kEditTileWords];
  uint32_t edited[kEditTileWords];
  union {
    uint32_t listed[kEditTileWords];       // By the list in hand; clear between lists.
    uint32_t first_entry[kEditTileWords];  // Once `edited` is final.
  };
};

__device__ __forceinline__ Bitmaps& Bits() { return *static_cast<Bitmaps*>(DynamicSharedMemory()); }

__device__ __forceinline__ uint32_t BitOf(int32_t token) { return 1U << (token & 31); }

class Editor {
 public:
  __device__ Editor(const EditJob& job, const Slot& slot)
      : batch_(job.batch),
        shaping_(job.shaping),
        slot_(slot),
        out_(job.batch.edits),
        penalties_(rules::PenaltiesFor(job.shaping, slot.owner)),
        prompt_mask_(rules::MaskFor(job.shaping.prompt_mask, slot.owner)),
        vocabulary_(job.batch.vocabulary),
        valid_(prompt_mask_.valid) {}

  __device__ __forceinline__ void Run() {
    bool restricts = false;
    for (int i = 0; i < 2; ++i) {
      restricts |= Span(shaping_.allowed_token_ids[i]).present;
      restricts |= Span(shaping_.banned_token_ids[i]).length > 0;
      has_bias_ |= Span(shaping_.logit_bias[i]).length > 0;
    }
    const bool has_prompt = Span(shaping_.prompt_ids).length > 0 || prompt_mask_.present;
    const bool has_output = Span(shaping_.output_ids).length > 0 || slot_.position > 0;
    has_counts_ = has_output && penalties_.UsesCounts();
    const bool has_mask = restricts || has_bias_ || has_counts_ ||
                          (penalties_.UsesPrompt() && (has_prompt || has_output));

    int32_t entries = 0;
    for (tile_ = 0; has_mask && tile_ < vocabulary_; tile_ += kTileTokens) {
      MarkTokens();
      const int32_t end = PlaceEntries(entries);
      if (end > entries) ScoreEntries(entries, end);
      entries = end;
      __syncthreads();
    }
    // Lists that change nothing must still be valid.
    if (!has_mask) {
      ForEach(shaping_.prompt_ids, [](int32_t, int64_t) {});
      ForEachOutput([](int32_t, uint32_t) {});
    }
    const bool valid = __syncthreads_and(valid_) != 0;
    if (Thread() == 0) *out_.header = {entries, has_mask, valid};
  }

 private:
  __device__ rules::ListSpan Span(const LogitdLists& lists) {
    const rules::ListSpan span = rules::SpanFor(lists, slot_.owner);
    valid_ &= span.valid;
    return span;
  }

  // Checks each ID, and calls use(token - tile_, index into the list's arrays) for this tile's.
  template <typename Use>
  __device__ __forceinline__ void ForEach(const LogitdLists& lists, rules::ListSpan span, Use use) {
    for (int64_t base = Thread(); base < span.length; base += kThreads * kLoadsInFlight) {
      int64_t ids[kLoadsInFlight];
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        ids[i] =
            rules::At(lists.ids, span.start + rules::Min(base + i * kThreads, span.length - 1));
      }
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const int64_t at = base + i * kThreads;
        if (!rules::IsToken(ids[i], vocabulary_)) {
          valid_ = false;
        } else if (const int32_t token = static_cast<int32_t>(ids[i]) - tile_;
                   at < span.length && token >= 0 && token < kTileTokens) {
          use(token, span.start + at);
        }
        if (lists.counts.data != nullptr && at < span.length) {
          valid_ &= rules::IsCount(rules::At(lists.counts, span.start + at));
        }
      }
    }
  }

  template <typename Use>
  __device__ __forceinline__ void ForEach(const LogitdLists& lists, Use use) {
    ForEach(lists, Span(lists), use);
  }

  // Calls use(token - tile_, count) for the output so far, which includes the earlier drafts.
  template <typename Use>
  __device__ __forceinline__ void ForEachOutput(Use use) {
    const LogitdInts& counts = shaping_.output_ids.counts;
    ForEach(shaping_.output_ids, [&](int32_t token, int64_t at) {
      const auto count = static_cast<uint32_t>(counts.data != nullptr ? rules::At(counts, at) : 1);
      if (count > 0) use(token, count);
    });
    if (slot_.position == 0) return;
    rules::ListSpan earlier = Span(batch_.drafts);
    earlier.length = rules::Min<int64_t>(earlier.length, slot_.position);
    ForEach(batch_.drafts, earlier, [&](int32_t token, int64_t /*at*/) { use(token, 1); });
  }

  // Hands each word of `listed` to use(index, word), and clears it.
  template <typename Use>
  __device__ __forceinline__ void DrainListed(Use use) {
    __syncthreads();
    for (int i = Thread(); i < kEditTileWords; i += kThreads) {
      use(i, Bits().listed[i]);
      Bits().listed[i] = 0;
    }
    __syncthreads();
  }

  __device__ __forceinline__ void MarkTokens() {
    Bitmaps& bits = Bits();
    const rules::RowMask mask = rules::MaskFor(shaping_.bitmask, slot_.row);
    const bool uses_prompt = penalties_.UsesPrompt();
#pragma unroll
    for (int j = 0; j < kWordsPerThread; ++j) {
      const int i = j * kThreads + Thread();
      const int32_t word = tile_ / 32 + i;
      const int32_t left = vocabulary_ - word * 32;
      const uint32_t real = left >= 32 ? ~0U : (1U << max(left, 0)) - 1;
      bits.allowed[i] = mask.present ? mask.Word(word) & real : real;
      bits.seen[i] = uses_prompt && prompt_mask_.present ? prompt_mask_.Word(word) : 0;
      bits.edited[i] = 0;
      bits.listed[i] = 0;
    }
    __syncthreads();

    const auto ban = [&](int32_t token) { atomicAnd(&bits.allowed[token >> 5], ~BitOf(token)); };
    const auto list = [&](int32_t token) {
      return (atomicOr(&bits.listed[token >> 5], BitOf(token)) & BitOf(token)) == 0;
    };
#pragma unroll 1
    for (int i = 0; i < 2; ++i) {
      if (const LogitdLists& allowed = shaping_.allowed_token_ids[i]; Span(allowed).present) {
        ForEach(allowed, [&](int32_t token, int64_t /*at*/) { list(token); });
        DrainListed([&](int word, uint32_t listed) { bits.allowed[word] &= listed; });
      }
      ForEach(shaping_.banned_token_ids[i], [&](int32_t token, int64_t /*at*/) { ban(token); });
      if (const LogitdLists& bias = shaping_.logit_bias[i]; Span(bias).length > 0) {
        ForEach(bias, [&](int32_t token, int64_t at) {
          const bool is_new = list(token);
          valid_ &= is_new && rules::IsBias(bias.biases[at]);
          if (bias.biases[at] == -rules::kInfinity) ban(token);
        });
        DrainListed([&](int word, uint32_t listed) { bits.edited[word] |= listed; });
      }
    }

    const auto see = [&](int32_t token) { atomicOr(&bits.seen[token >> 5], BitOf(token)); };
    ForEach(shaping_.prompt_ids, [&](int32_t token, int64_t /*at*/) {
      if (uses_prompt) see(token);
    });
    ForEachOutput([&](int32_t token, uint32_t /*count*/) {
      if (uses_prompt || has_counts_) see(token);
    });
    __syncthreads();
  }

  // Writes the mask, and an entry with no bias for each edited token. Returns where they end.
  __device__ __forceinline__ int32_t PlaceEntries(int32_t begin) {
    Bitmaps& bits = Bits();
    int32_t own = 0;
    for (int i = Thread() * kWordsPerThread; i < (Thread() + 1) * kWordsPerThread; ++i) {
      bits.edited[i] = (bits.edited[i] | bits.seen[i]) & bits.allowed[i];
      bits.first_entry[i] = own;
      own += __popc(bits.edited[i]);
    }
    int32_t total = 0;
    const int32_t before = begin + BlockPrefixSum(own, total);
    for (int i = Thread() * kWordsPerThread; i < (Thread() + 1) * kWordsPerThread; ++i) {
      bits.first_entry[i] += before;
    }
    __syncthreads();

    const auto* logits = static_cast<const char*>(rules::RowData(batch_.logits, slot_.row));
    const int words = min(kEditTileWords, batch_.edits.mask_words - tile_ / 32);
    for (int i = Thread(); i < words; i += kThreads) {
      const int32_t first_token = tile_ + i * 32;
      uint32_t edited = bits.edited[i];
      out_.mask[first_token / 32] = static_cast<int32_t>(bits.allowed[i] & ~edited);
      if (edited != 0)
        PrefetchToL2(logits + first_token * rules::ElementBytes(batch_.logits.dtype));
      for (uint32_t entry = bits.first_entry[i]; edited != 0; edited &= edited - 1) {
        out_.entries[entry++] = {first_token + __ffs(static_cast<int>(edited)) - 1, 0};
      }
    }
    for (int32_t i = Thread(); has_counts_ && i < total; i += kThreads) out_.counts[begin + i] = 0;
    __syncthreads();
    return begin + total;
  }

  // -1 for a token of the tile that is not allowed.
  static __device__ int32_t EntryOf(int32_t token) {
    const uint32_t edited = Bits().edited[token >> 5];
    if ((edited & BitOf(token)) == 0) return -1;
    return static_cast<int32_t>(Bits().first_entry[token >> 5]) +
           __popc(edited & (BitOf(token) - 1));
  }

  __device__ __forceinline__ void ScoreEntries(int32_t begin, int32_t end) {
#pragma unroll 1
    for (int i = 0; has_bias_ && i < 2; ++i) {
      const LogitdLists& bias = shaping_.logit_bias[i];
      ForEach(bias, [&](int32_t token, int64_t at) {
        if (const int32_t entry = EntryOf(token); entry >= 0) {
          out_.entries[entry].score = rules::AddBias(out_.entries[entry].score, bias.biases[at]);
        }
      });
      __syncthreads();
    }
    if (has_counts_) {
      ForEachOutput([&](int32_t token, uint32_t count) {
        if (const int32_t entry = EntryOf(token); entry >= 0) atomicAdd(out_.counts + entry, count);
      });
      __syncthreads();
    }

    const void* logits = rules::RowData(batch_.logits, slot_.row);
    for (int32_t base = begin + Thread(); base < end; base += kThreads * kLoadsInFlight) {
      Entry entries[kLoadsInFlight];
      uint32_t counts[kLoadsInFlight];
      float values[kLoadsInFlight];
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const int32_t at = base + i * kThreads < end ? base + i * kThreads : base;
        entries[i] = out_.entries[at];
        counts[i] = has_counts_ ? __ldcg(out_.counts + at) : 0;
      }
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        values[i] = rules::ElementAt(logits, batch_.logits.dtype, entries[i].token);
      }
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        if (base + i * kThreads >= end) break;
        const int32_t token = entries[i].token - tile_;
        const bool seen = (Bits().seen[token >> 5] & BitOf(token)) != 0;
        out_.entries[base + i * kThreads].score =
            rules::EditedScore(values[i], entries[i].score, seen, counts[i], penalties_);
      }
    }
  }

  const Batch& batch_;
  const LogitdShaping& shaping_;
  const Slot slot_;
  const SlotEdits out_;
  const rules::Penalties penalties_;
  const rules::RowMask prompt_mask_;
  const int32_t vocabulary_;
  int32_t tile_ = 0;  // Its first token.
  bool valid_;        // As far as this thread has seen.
  bool has_bias_ = false;
  bool has_counts_ = false;
};

__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    EditKernel(const __grid_constant__ EditJob job) {
  if (const Slot slot = FindSlot(job.batch); slot.row >= 0) Editor(job, slot).Run();
}

}  // namespace

cudaError_t LaunchEdits(const EditJob& job, cudaStream_t stream) {
  return GridOf<EditKernel>(sizeof(Bitmaps)).Launch(&job, job.batch.slots, 0, stream);
}

}  // namespace logitd::cuda
