// One row of scores, and how a member of its team reads it.
//
// Most tokens are read as aligned chunks. The rest are loose, and read one by one: those before the
// first chunk, those after the last, and those whose score was edited, which the row's mask hides
// from the chunks.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/format.cuh"
#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/tuning.h"
#include "kernels/rules/arrays.h"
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
  const uint4* chunks;
  Overlay overlay;
  int32_t length;
  int32_t head;  // Tokens before the first chunk.
  int32_t chunk_count;

  // This member's slice: chunks, from a multiple of 32, and the tokens outside all chunks that it
  // reads. The first member has those before the chunks, and the last those after.
  int32_t begin;
  int32_t end;
  int32_t own_head;
  int32_t own_edges;
};

// A filter drops all scores below `floor`, and keeps all from `sure` up.
struct Bounds {
  float floor = rules::kLowest;
  float sure = rules::kInfinity;
};

// `highest` is NaN if any score is.
__device__ __forceinline__ int32_t StatusOf(bool is_valid, float highest) {
  if (!is_valid) return LOGITD_ROW_INVALID;
  if (isnan(highest)) return LOGITD_ROW_NAN;
  return highest >= rules::kLowest ? LOGITD_ROW_OK : LOGITD_ROW_EMPTY;
}

template <typename Format>
__device__ __forceinline__ const void* RowData(const LogitdMatrix& matrix, int64_t row) {
  return static_cast<const typename Format::Element*>(matrix.data) + row * matrix.row_stride;
}

// How many tokens lie between an address and the next multiple of 16.
template <typename Format>
__device__ __forceinline__ int32_t TokensToChunk(const void* address) {
  const auto gap =
      (0U - static_cast<uint32_t>(reinterpret_cast<uintptr_t>(address))) % sizeof(Chunk);
  return static_cast<int32_t>(gap / sizeof(typename Format::Element));
}

template <typename Format>
__device__ __forceinline__ Row MakeRow(const void* data, int32_t length) {
  using Element = typename Format::Element;
  Row row{.data = data, .length = length};
  row.head = min(length, TokensToChunk<Format>(data));
  row.chunks = reinterpret_cast<const uint4*>(static_cast<const Element*>(data) + row.head);
  row.chunk_count = (length - row.head) >> Format::kChunkBits;

  const int32_t runs = (row.chunk_count + 31) >> 5;
  const auto start_of = [&](int rank) {
    return min(row.chunk_count, ((runs * rank) >> (31 - __clz(Team::Size()))) << 5);
  };
  row.begin = start_of(Team::Rank());
  row.end = start_of(Team::Rank() + 1);
  row.own_head = Team::IsLeader() ? row.head : 0;
  const int32_t tail = (length - row.head) & (Format::kPerChunk - 1);
  row.own_edges = row.own_head + (Team::Rank() == Team::Size() - 1 ? tail : 0);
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

// Bit i of Bits() says whether a mask allows token first + i. Constructing it only starts the
// loads.
class MaskWindow {
 public:
  MaskWindow() = default;
  __device__ MaskWindow(const rules::RowMask& mask, int32_t first) : first_(first) {
    const int32_t word = first >> 5;
    low_ = LoadOrZero(mask.words + word, word < mask.width);
    high_ = LoadOrZero(mask.words + word + 1, word + 1 < mask.width);
  }

  __device__ uint32_t Bits() const { return __funnelshift_r(low_, high_, first_); }

 private:
  int32_t first_ = 0;
  uint32_t low_ = 0;
  uint32_t high_ = 0;
};

// Turns logits into scores; masked tokens become -inf. A row has a mask or a flip, never both.
// Byte i of `allowed` is the mask of chunk i.
template <typename Format, int N>
__device__ __forceinline__ void ApplyOverlay(const Overlay& overlay, uint32_t allowed,
                                             Chunk (&chunks)[N]) {
  if (overlay.mask.present) {
#pragma unroll
    for (int i = 0; i < N; ++i) Format::Keep(allowed >> (8 * i), chunks[i]);
  } else if (overlay.flip != 0) {
#pragma unroll
    for (Chunk& chunk : chunks) {
#pragma unroll
      for (uint32_t& word : chunk.words) word ^= overlay.flip;
    }
  }
}

template <typename Format>
__device__ __forceinline__ void Unpack(const Chunk& chunk, float (&scores)[Format::kPerChunk]) {
#pragma unroll
  for (int i = 0; i < Format::kPerChunk; ++i) scores[i] = Format::Score(chunk, i);
}

// Bit i is test(first_token + i, scores[i]).
template <int N, typename Test>
__device__ __forceinline__ uint32_t Choose(int32_t first_token, const float (&scores)[N],
                                           Test test) {
  uint32_t chosen = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (test(first_token + i, scores[i])) chosen |= 1U << i;
  }
  return chosen;
}

// One token's score: -inf if it is masked or edited. Constructing it only starts the loads.
template <typename Format>
class Lookup {
 public:
  // Of no token.
  Lookup() = default;
  __device__ Lookup(const Row& row, int32_t token)
      : token_(token),
        logit_(__ldg(Elements<Format>(row) + token)),
        word_(LoadOrZero(row.overlay.mask.words + (token >> 5),
                         token >> 5 < row.overlay.mask.width)) {}

  __device__ Entry Get(const Row& row) const {
    const Overlay& overlay = row.overlay;
    const bool is_allowed = !overlay.mask.present || (word_ >> (token_ & 31) & 1U) != 0;
    const float score = Format::Score(static_cast<Element>(logit_ ^ overlay.flip));
    return {token_, is_allowed && token_ >= 0 ? score : -rules::kInfinity};
  }

 private:
  using Element = typename Format::Element;

  int32_t token_ = -1;
  uint32_t logit_ = 0;
  uint32_t word_ = 0;
};

template <typename Format>
__device__ __forceinline__ float UneditedScore(const Row& row, int32_t token) {
  return Lookup<Format>(row, token).Get(row).score;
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

// The last threads take the tokens outside the chunks, since the first have more else to do.
__device__ __forceinline__ int EdgeIndex() { return kThreads - 1 - Thread(); }

// This thread's, if it has one.
template <typename Format>
__device__ __forceinline__ Lookup<Format> OwnEdge(const Row& row) {
  const int i = EdgeIndex();
  if (i >= row.own_edges) [[likely]]
    return {};
  return {row, i < row.own_head ? i : FirstToken<Format>(row, row.chunk_count) + i - row.own_head};
}

// Takes the first of several values. A loop on this holds its body once, and so stays in the
// instruction cache; an index would move the array from registers to memory.
template <typename T, int N>
__device__ __forceinline__ T Pop(T (&queue)[N]) {
  const T first = queue[0];
#pragma unroll
  for (int i = 0; i + 1 < N; ++i) queue[i] = queue[i + 1];
  return first;
}

// Calls visit(token, {score}) for this thread's share of the edits.
template <typename Visit>
__device__ __forceinline__ void VisitEdits(const Overlay& overlay, int thread, Visit visit) {
  const int32_t count = overlay.edit_count;
  if (count == 0) return;
  const int stride = Team::Size() * kThreads;
  const auto* edits = reinterpret_cast<const int2*>(overlay.edits);
  int2 queue[kLoadsInFlight] = {};
#pragma unroll 1
  for (int32_t at = Team::Rank() * kThreads + thread, step = 0; at < count; at += stride, ++step) {
    if (step % kLoadsInFlight == 0) {
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i)
        queue[i] = __ldg(edits + min(at + i * stride, count - 1));
    }
    const int2 entry = Pop(queue);
    float score[] = {__int_as_float(entry.y)};
    visit(entry.x, score);
  }
}

}  // namespace logitd::cuda
