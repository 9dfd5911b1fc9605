// Turns a row's lists (allowed and banned IDs, biases, history) into an Overlay: a mask of the
// tokens that keep their logit, and an entry for each token that gets another score.
//
// Each member of the team keeps bitmaps of one stretch of the vocabulary at a time. The work is in
// proportion to the lists, plus a bit for each token.
#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/format.cuh"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/id_lists.cuh"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/slot.cuh"
#include "kernels/rules/arrays.h"
#include "kernels/rules/edits.h"
#include "kernels/rules/parameters.h"

namespace logitd::cuda {
namespace {

// A quad is 16 bytes of a bitmap.
constexpr int kQuadTokens = 128;
constexpr int kQuads = kEditQuadsPerThread * kThreads;
constexpr int kWords = 4 * kQuads;
constexpr int kCountsAtOnce = 3 * kWords;

struct Desk {
  union alignas(16) {
    struct {
      uint32_t allowed[kWords];
      uint32_t listed[kWords];  // By the list in hand; clear between lists.
    } marks;
    uint32_t counts[kCountsAtOnce];  // By entry, once the marks have served.
  };
  alignas(16) uint32_t seen[kWords];
  alignas(16) uint32_t edited[kWords];
  alignas(16) uint32_t first_entry[kWords];

  rules::ListSpan spans[kLists];
  float penalties[3];
  rules::RowMask masks[2];
};

__device__ __forceinline__ Desk& Shared() { return *static_cast<Desk*>(DynamicSharedMemory()); }

__device__ __forceinline__ Chunk& Quad(uint32_t* bitmap, int quad) {
  return reinterpret_cast<Chunk*>(bitmap)[quad];
}

__device__ __forceinline__ uint32_t BitOf(int32_t bit) { return 1U << (bit & 31); }

// Each warp fetches one of the row's values, since each takes a trip or two to memory.
__device__ __forceinline__ void FetchParameters(const EditJob& job, const Slot& slot) {
  Desk& desk = Shared();
  const int warp = __shfl_sync(kAllLanes, WarpId(), 0);
  static_assert(kLists + 5 <= kWarps);
  if (warp < kLists) {
    const LogitdLists& lists = job.lists[warp];
    rules::ListSpan span = rules::SpanFor(lists, slot.owner);
    if (warp == kDrafts) span.length = rules::Min<int64_t>(span.length, slot.position);
    if (LaneId() == 0) desk.spans[warp] = span;
    const int64_t id_bytes = lists.ids.wide ? 8 : 4;
#pragma unroll 1
    for (int64_t byte = LaneId() * 128; byte < rules::Min<int64_t>(span.length * id_bytes, 1 << 17);
         byte += 32 * 128) {
      PrefetchToL2(static_cast<const char*>(lists.ids.data) + span.start * id_bytes + byte);
    }
    if (lists.biases != nullptr && LaneId() * 32 < span.length)
      PrefetchToL2(lists.biases + span.start + LaneId() * 32);
  } else if (const int i = warp - kLists; LaneId() == 0 && i < 3) {
    desk.penalties[i] = rules::ValueFor(job.penalties[i], slot.owner);
  } else if (LaneId() == 0 && i == 3) {
    desk.masks[0] = rules::MaskFor(job.batch.bitmask, slot.row);
  } else if (LaneId() == 0 && i == 4) {
    desk.masks[1] = rules::MaskFor(job.prompt_mask, slot.owner);
  }
  __syncthreads();
}

class Editor {
 public:
  __device__ Editor(const EditJob& job, const Slot& slot)
      : job_(job),
        logits_(rules::RowData(job.batch.logits, slot.row)),
        out_(job.batch.edits),
        penalties_{Shared().penalties[0], Shared().penalties[1], Shared().penalties[2]},
        tokens_(job.batch.vocabulary),
        valid_(Shared().masks[1].valid && Shared().spans[Thread() % kLists].valid) {}

  __device__ __forceinline__ void Run() {
    const rules::ListSpan* spans = Shared().spans;
    const bool has_output = Has(kOutput) || Has(kDrafts);
    const bool has_history = has_output || Has(kPrompt) || Shared().masks[1].present;
    has_counts_ = has_output && penalties_.UsesCounts();
    const bool has_mask = spans[kAllowed].present || spans[kAllowed + 1].present || Has(kBanned) ||
                          Has(kBanned + 1) || Has(kBias) || Has(kBias + 1) || has_counts_ ||
                          (has_history && penalties_.UsesPrompt());

    int32_t entries = 0;
    if (has_mask) {
      const int32_t all_quads = job_.batch.edits.mask_words / 4;
      const int32_t share = min(kQuads, (all_quads + Team::Size() - 1) / Team::Size());
#pragma unroll 1
      for (int32_t done = 0; done < all_quads; done += share * Team::Size()) {
        const int32_t first_quad = done + share * Team::Rank();
        quads_ = max(0, min(share, all_quads - first_quad));
        first_token_ = first_quad * kQuadTokens;
        tokens_ = quads_ * kQuadTokens;
        MarkTokens();
        const auto [begin, end] = PlaceEntries(entries);
        if (end > begin) ScoreEntries(begin, end);
        __syncthreads();
      }
    } else if (Team::IsLeader()) {
      // Lists that change nothing must still be valid.
      ForEach(kPrompt, [](int32_t /*bit*/, int64_t /*at*/) {});
      ForEachOutput([](int32_t /*bit*/, uint32_t /*count*/) {});
    }
    const bool valid = Reduce<Lowest>(Crew::OfTeam(), valid_ ? 1U : 0U) != 0;
    if (IsWriter()) *out_.header = {entries, has_mask, valid};
  }

 private:
  static __device__ bool Has(int list) { return Shared().spans[list].length > 0; }

  // Calls use(bit of the stretch, index into the list's arrays) for the IDs in this stretch.
  template <typename Use>
  __device__ __forceinline__ void ForEach(int list, Use use) {
    const auto in_stretch = [&](int32_t token, int64_t at) {
      if (const int32_t bit = token - first_token_; bit >= 0 && bit < tokens_) use(bit, at);
    };
    if (!ForEachToken(job_.lists[list], Shared().spans[list], job_.batch.vocabulary, in_stretch)) {
      valid_ = false;
    }
  }

  // Calls use(bit, count) for the output so far, which includes the earlier drafts.
  template <typename Use>
  __device__ __forceinline__ void ForEachOutput(Use use) {
#pragma unroll 1
    for (int list = kOutput; list <= kDrafts; ++list) {
      const LogitdInts counts = list == kOutput ? job_.lists[kOutput].counts : LogitdInts{};
      ForEach(list, [&](int32_t bit, int64_t at) {
        const int64_t count = counts.data != nullptr ? rules::At(counts, at) : 1;
        valid_ &= rules::IsCount(count);
        if (count != 0) use(bit, static_cast<uint32_t>(count));
      });
    }
  }

  // Combines the listed tokens into a bitmap, and clears them.
  template <typename Combine>
  __device__ __forceinline__ void DrainListed(uint32_t* bitmap, Combine combine) const {
    __syncthreads();
    ForThreads(quads_, [&](int quad) {
      Chunk bits = Quad(bitmap, quad);
      const Chunk listed = Quad(Shared().marks.listed, quad);
#pragma unroll
      for (int i = 0; i < 4; ++i) bits.words[i] = combine(bits.words[i], listed.words[i]);
      Quad(bitmap, quad) = bits;
      Quad(Shared().marks.listed, quad) = {};
    });
    __syncthreads();
  }

  __device__ __forceinline__ Chunk LoadQuad(const rules::RowMask& mask, int quad) const {
    Chunk bits;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int32_t word = first_token_ / 32 + 4 * quad + i;
      bits.words[i] = LoadOrZero(mask.words + word, word < mask.width);
    }
    return bits;
  }

  __device__ __forceinline__ void MarkTokens() {
    Desk& desk = Shared();
    const bool uses_prompt = penalties_.UsesPrompt();
    ForThreads(quads_, [&](int quad) {
      Chunk bits = desk.masks[0].present ? LoadQuad(desk.masks[0], quad) : ChunkOf(~0U);
      Quad(desk.seen, quad) = uses_prompt ? LoadQuad(desk.masks[1], quad) : Chunk{};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int32_t real = job_.batch.vocabulary - (first_token_ + quad * kQuadTokens + 32 * i);
        if (real < 32) bits.words[i] &= BitOf(max(real, 0)) - 1;
      }
      Quad(desk.marks.allowed, quad) = bits;
      Quad(desk.marks.listed, quad) = {};
      Quad(desk.edited, quad) = {};
    });
    __syncthreads();

    const auto set = [](uint32_t* bitmap, int32_t bit) {
      return (atomicOr(bitmap + (bit >> 5), BitOf(bit)) & BitOf(bit)) == 0;
    };
    const auto ban = [&](int32_t bit) { atomicAnd(desk.marks.allowed + (bit >> 5), ~BitOf(bit)); };
#pragma unroll 1
    for (int i = 0; i < 2; ++i) {
      if (desk.spans[kAllowed + i].present) {
        ForEach(kAllowed + i, [&](int32_t bit, int64_t /*at*/) { set(desk.marks.listed, bit); });
        DrainListed(desk.marks.allowed, [](uint32_t a, uint32_t b) { return a & b; });
      }
      ForEach(kBanned + i, [&](int32_t bit, int64_t /*at*/) { ban(bit); });
      if (Has(kBias + i)) {
        ForEach(kBias + i, [&](int32_t bit, int64_t at) {
          const float bias = job_.lists[kBias + i].biases[at];
          const bool is_new = set(desk.marks.listed, bit);
          valid_ &= is_new && rules::IsBias(bias);
          if (bias == -rules::kInfinity) ban(bit);
        });
        DrainListed(desk.edited, [](uint32_t a, uint32_t b) { return a | b; });
      }
    }
    ForEach(kPrompt, [&](int32_t bit, int64_t /*at*/) {
      if (uses_prompt) set(desk.seen, bit);
    });
    ForEachOutput([&](int32_t bit, uint32_t /*count*/) {
      if (uses_prompt || has_counts_) set(desk.seen, bit);
    });
    __syncthreads();
  }

  struct Range {
    int32_t begin;
    int32_t end;
  };

  // Writes the mask, and an entry with no bias for each edited token. Adds the whole team's entries
  // to `entries`, and returns this member's.
  __device__ __forceinline__ Range PlaceEntries(int32_t& entries) const {
    Desk& desk = Shared();
    const int first = Thread() * ((quads_ + kThreads - 1) / kThreads);
    const int last = min(quads_, first + (quads_ + kThreads - 1) / kThreads);
    int32_t own = 0;
#pragma unroll 1
    for (int quad = first; quad < last; ++quad) {
      Chunk edited = Quad(desk.edited, quad);
      Chunk plain = Quad(desk.marks.allowed, quad);
      const Chunk seen = Quad(desk.seen, quad);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        edited.words[i] = (edited.words[i] | seen.words[i]) & plain.words[i];
        plain.words[i] &= ~edited.words[i];
        own += __popc(edited.words[i]);
      }
      Quad(desk.edited, quad) = edited;
      reinterpret_cast<Chunk*>(out_.mask)[first_token_ / kQuadTokens + quad] = plain;
    }
    const PrefixSums<int32_t> sums = TeamPrefixSum(own);
    const int32_t begin = entries + sums.earlier_members;
    entries += sums.of_team;
    auto entry = static_cast<uint32_t>(begin + sums.earlier_threads);
#pragma unroll 1
    for (int quad = first; quad < last; ++quad) {
      Chunk starts = Quad(desk.edited, quad);
#pragma unroll
      for (uint32_t& word : starts.words) {
        const int count = __popc(word);
        word = entry;
        entry += count;
      }
      Quad(desk.first_entry, quad) = starts;
    }
    __syncthreads();

    // By word, since common tokens crowd the first quads.
    ForThreads(4 * quads_, [&](int word) {
      uint32_t bits = desk.edited[word];
      if (bits == 0) return;
      const int32_t token = first_token_ + 32 * word;
      if (sums.of_block <= kMaxPrefetchedEdits) {
        PrefetchToL2(static_cast<const char*>(logits_) +
                     token * rules::ElementBytes(job_.batch.logits.dtype));
      }
      for (Entry* next = out_.entries + desk.first_entry[word]; bits != 0; bits &= bits - 1) {
        *next++ = {token + __ffs(static_cast<int>(bits)) - 1, 0};
      }
    });
    __syncthreads();
    return {begin, begin + sums.of_block};
  }

  // -1 for a token that is not allowed.
  static __device__ int32_t EntryOf(int32_t bit) {
    const uint32_t edited = Shared().edited[bit >> 5];
    const uint32_t entry = Shared().first_entry[bit >> 5] + __popc(edited & (BitOf(bit) - 1));
    return (edited & BitOf(bit)) != 0 ? static_cast<int32_t>(entry) : -1;
  }

  __device__ __forceinline__ void ScoreEntries(int32_t begin, int32_t end) {
#pragma unroll 1
    for (int list = kBias; list < kBias + 2; ++list) {
      if (!Has(list)) continue;
      ForEach(list, [&](int32_t bit, int64_t at) {
        if (const int32_t entry = EntryOf(bit); entry >= 0) {
          float& bias = out_.entries[entry].score;
          bias = rules::AddBias(bias, job_.lists[list].biases[at]);
        }
      });
      __syncthreads();
    }

    uint32_t* counts = Shared().counts;
#pragma unroll 1
    for (; begin < end; begin += kCountsAtOnce) {
      const int32_t size = min(end - begin, kCountsAtOnce);
      if (has_counts_) {
        __syncthreads();
        ForThreads((size + 3) / 4, [&](int quad) { Quad(counts, quad) = {}; });
        __syncthreads();
        ForEachOutput([&](int32_t bit, uint32_t count) {
          if (const int32_t i = EntryOf(bit) - begin; i >= 0 && i < size)
            atomicAdd(counts + i, count);
        });
        __syncthreads();
      }
      ApplyEdits(out_.entries + begin, size);
    }
  }

  // Replaces each entry's bias by its score.
  __device__ __forceinline__ void ApplyEdits(Entry* entries, int32_t size) const {
    const int32_t dtype = job_.batch.logits.dtype;
#pragma unroll 1
    for (int32_t base = Thread(); base < size; base += kThreads * kLoadsInFlight) {
      Entry own[kLoadsInFlight];
      float logits[kLoadsInFlight];
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        own[i] = entries[base + i * kThreads < size ? base + i * kThreads : base];
      }
      WithFormat(dtype, [&]<typename Format>(Format) {
        const auto* row = static_cast<const typename Format::Element*>(logits_);
#pragma unroll
        for (int i = 0; i < kLoadsInFlight; ++i)
          logits[i] = Format::Score(__ldg(row + own[i].token));
      });
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const int32_t at = base + i * kThreads;
        if (at >= size) break;
        const int32_t bit = own[i].token - first_token_;
        const bool seen = (Shared().seen[bit >> 5] & BitOf(bit)) != 0;
        entries[at].score = rules::EditedScore(logits[i], own[i].score, seen,
                                               has_counts_ ? Shared().counts[at] : 0, penalties_);
      }
    }
  }

  const EditJob& job_;
  const void* logits_;
  const SlotEdits out_;
  const rules::Penalties penalties_;
  // This member's stretch.
  int32_t first_token_ = 0;
  int32_t tokens_;
  int32_t quads_ = 0;
  bool valid_;  // As far as this thread has seen.
  bool has_counts_ = false;
};

__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    EditKernel(const __grid_constant__ EditJob job) {
  OpenBlock();
  Mail::Open();
  WaitForKernelAhead();
  AdmitKernelBehind();
  const Slot slot = job.batch.positions > 0 ? FindSlotInChain(job.batch) : SlotOfRow(job.batch);
  if (slot.row < 0) return;
  FetchParameters(job, slot);
  Mail::AwaitTeam();
  Editor(job, slot).Run();
}

}  // namespace

cudaError_t LaunchEdits(const EditJob& job, cudaStream_t stream) {
  return GridOf<EditKernel>(sizeof(Desk)).LaunchBatch(job, stream);
}

}  // namespace logitd::cuda
