// One row of scores, and how to read it.
//
// Most tokens are read as aligned chunks, and a power of two of chunks shares a summary: their
// highest score. The rest are loose, and read one by one: those before the first chunk, those
// after the last, and those whose score was edited, which the row's mask hides from the chunks.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/format.cuh"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/tuning.h"
#include "kernels/rules/arrays.h"
#include "kernels/rules/noise.h"
#include "kernels/rules/number.h"

namespace logitd::cuda {

// What makes scores differ from the logits.
struct Overlay {
  rules::RowMask mask;
  Entry* edits = nullptr;  // Ascending by token.
  int32_t edit_count = 0;
  uint32_t flip = 0;  // Sign bits to invert, which turns lowest-first into highest-first.
};

struct Row {
  const void* data;
  Overlay overlay;
  int32_t length;
  int32_t head;  // Tokens before the first chunk.
  int32_t chunks;
  int32_t span_bits;  // log2 of the chunks under one summary.
  int32_t summaries;

  __device__ int32_t SummariesAt(int bits) const { return (chunks + (1 << bits) - 1) >> bits; }
};

template <typename Format>
__device__ __forceinline__ const void* RowData(const LogitdMatrix& matrix, int64_t row) {
  return static_cast<const typename Format::Element*>(matrix.data) + row * matrix.row_stride;
}

// The k-th highest summary bounds the k-th highest score well if there are 2k summaries or more.
template <typename Format>
__device__ __forceinline__ Row MakeRow(const void* data, int32_t length, const Overlay& overlay,
                                       int32_t k) {
  Row row{.data = data, .overlay = overlay, .length = length};
  const auto gap = static_cast<int32_t>((0 - reinterpret_cast<uintptr_t>(data)) % sizeof(Chunk));
  row.head = min(length, gap / static_cast<int32_t>(sizeof(typename Format::Element)));
  row.chunks = (length - row.head) >> Format::kChunkBits;
  int bits = rules::kGroupBits - Format::kChunkBits;
#pragma unroll 1
  while (bits > 0 && row.SummariesAt(bits) < 2 * k) --bits;
#pragma unroll 1
  while (row.SummariesAt(bits) > kMaxSummaries) ++bits;
  row.span_bits = bits;
  row.summaries = row.SummariesAt(bits);
  return row;
}

template <typename Format>
__device__ __forceinline__ int32_t FirstToken(const Row& row, int32_t chunk) {
  return row.head + (chunk << Format::kChunkBits);
}

template <typename Format>
__device__ __forceinline__ const typename Format::Element* Elements(const Row& row) {
  return static_cast<const typename Format::Element*>(row.data);
}

// A range of chunks.
struct Slice {
  int32_t begin;
  int32_t end;
};

// Takes the first of several loaded values. A loop on this holds its body once, and so stays in the
// instruction cache; an index would move the array from registers to memory.
template <typename T, int N>
__device__ __forceinline__ T Pop(T (&queue)[N]) {
  const T first = queue[0];
#pragma unroll
  for (int i = 0; i + 1 < N; ++i) queue[i] = queue[i + 1];
  return first;
}

using ChunkIds = int32_t[kLoadsInFlight];
using Chunks = Chunk[kLoadsInFlight];

// Masked tokens, and the whole of a chunk whose ID is negative, come out as -inf.
template <typename Format>
__device__ __forceinline__ void LoadChunks(const Row& row, const ChunkIds& ids, Chunks& chunks) {
  const auto* first = reinterpret_cast<const uint4*>(Elements<Format>(row) + row.head);
#pragma unroll
  for (int i = 0; i < kLoadsInFlight; ++i) {
    chunks[i] = ChunkOf(Format::kMinusInfinity ^ row.overlay.flip);
    if (ids[i] >= 0) {
      const uint4 loaded = __ldg(first + ids[i]);
      chunks[i] = {{loaded.x, loaded.y, loaded.z, loaded.w}};
    }
  }
  if (const rules::RowMask mask = row.overlay.mask; mask.present) {
    const auto load = [&](int32_t word) {
      return LoadOrZero(mask.words + word, word < mask.width);
    };
    int32_t tokens[kLoadsInFlight];
    uint32_t low[kLoadsInFlight];
    uint32_t high[kLoadsInFlight] = {};
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      tokens[i] = FirstToken<Format>(row, max(ids[i], 0));
      low[i] = load(tokens[i] >> 5);
    }
    if (row.head > 0) {
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) high[i] = load((tokens[i] >> 5) + 1);
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      Format::Keep(__funnelshift_r(low[i], high[i], tokens[i]), chunks[i]);
    }
  }
  if (row.overlay.flip != 0) {
#pragma unroll
    for (Chunk& chunk : chunks) {
#pragma unroll
      for (uint32_t& word : chunk.words) word ^= row.overlay.flip;
    }
  }
}

template <typename Format>
__device__ __forceinline__ void Unpack(const Chunk& chunk, float (&scores)[Format::kPerChunk]) {
#pragma unroll
  for (int i = 0; i < Format::kPerChunk; ++i) scores[i] = Format::Score(chunk, i);
}

// -inf for a token that is masked or edited.
template <typename Format>
__device__ __forceinline__ float UneditedScore(const Row& row, int32_t token) {
  using Element = typename Format::Element;
  const auto bits = static_cast<Element>(__ldg(Elements<Format>(row) + token) ^ row.overlay.flip);
  return row.overlay.mask.Allows(token) ? Format::Score(bits) : -rules::kInfinity;
}

template <typename Format>
__device__ float ScoreOf(const Row& row, int32_t token) {
  for (int32_t low = 0, high = row.overlay.edit_count; low < high;) {
    const int32_t middle = (low + high) / 2;
    const Entry entry = row.overlay.edits[middle];
    if (entry.token == token) return entry.score;
    if (entry.token < token) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return UneditedScore<Format>(row, token);
}

// The tokens outside the chunks, fewer than two chunks' worth.
template <typename Format>
__device__ __forceinline__ int32_t EdgeCount(const Row& row) {
  return row.length - (row.chunks << Format::kChunkBits);
}

template <typename Format>
__device__ __forceinline__ Entry EdgeEntry(const Row& row, int32_t i) {
  const int32_t token = i < row.head ? i : i + (row.chunks << Format::kChunkBits);
  return {token, UneditedScore<Format>(row, token)};
}

// Calls visit(token, {score}) for entries in any memory, as thread `first` of `stride` threads.
template <typename Visit>
__device__ __forceinline__ void VisitEntries(const Entry* entries, int32_t count, int first,
                                             int stride, Visit visit) {
  Entry queue[kLoadsInFlight] = {};
#pragma unroll 1
  for (int32_t at = first, step = 0; at < count; at += stride, ++step) {
    if (step % kLoadsInFlight == 0) {
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        if (at + i * stride < count) queue[i] = entries[at + i * stride];
      }
    }
    const Entry entry = Pop(queue);
    float score[] = {entry.score};
    visit(entry.token, score);
  }
}

}  // namespace logitd::cuda
