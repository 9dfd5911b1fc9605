// What the two TopK kernels share: a row's parameters and its outputs.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/row.cuh"
#include "kernels/cuda/start.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/rules/arrays.h"
#include "kernels/rules/number.h"
#include "kernels/rules/parameters.h"

namespace logitd::cuda {

// The index of a row's length, or -1 if the repeats end before that row. Needs the whole block.
__device__ __forceinline__ int64_t SequenceOf(const LogitdTopKCall& call, int32_t row) {
  if (call.repeats.data == nullptr) return row;
  int32_t earlier_rows = 0;
  for (int64_t base = 0; base < call.sequences; base += kThreads) {
    const int64_t sequence = base + Thread();
    const int64_t given = sequence < call.sequences ? rules::At(call.repeats, sequence) : 0;
    const auto repeats =
        static_cast<int32_t>(rules::Min(rules::Max<int64_t>(given, 0), call.scores.rows));
    int32_t total = 0;
    const int32_t first_row = earlier_rows + BlockPrefixSum(repeats, total);
    earlier_rows += total;
    if (row < earlier_rows) return Share(row >= first_row && row < first_row + repeats, sequence);
    __syncthreads();
  }
  return -1;
}

// Scores here are negated for lowest_first.
template <typename Format>
class TopKRow {
 public:
  // Starts the first read, as soon as the row's length is known. Mail::AwaitTeam is still to come.
  __device__ __forceinline__ explicit TopKRow(const LogitdTopKCall& call) : call_(call) {
    OpenBlock();
    int64_t sequence = Team::Index();
    int64_t length = call.scores.columns;
    // Repeats need lengths.
    if (call.lengths.data != nullptr) [[unlikely]] {
      WaitForKernelAhead();
      sequence = SequenceOf(call, Team::Index());
      length = sequence < 0 ? 0 : rules::SelectionFor(call, Team::Index(), sequence).length;
      if (length < 0 || length > call.scores.columns) length = 0;
    }
    row_ =
        MakeRow<Format>(RowData<Format>(call.scores, Team::Index()), static_cast<int32_t>(length));
    row_.overlay.flip = call.lowest_first ? Format::kSigns : 0;
    WaitForKernelAhead();
    Stagger(row_);
    StartReading<Format>(row_);
    Mail::Open();

    if (sequence < 0) return;
    const rules::Selection selection = rules::SelectionFor(call, Team::Index(), sequence);
    // The host has checked the request's values.
    const bool has_arrays = call.k.rows.data != nullptr || call.lengths.data != nullptr ||
                            call.threshold.rows != nullptr;
    if (has_arrays && selection.Fault(call) != nullptr) return;
    is_valid_ = true;
    k_ = min(static_cast<int32_t>(selection.k), row_.length);
    if (selection.has_threshold) {
      const float threshold = Sign() * selection.threshold;
      floor_ = threshold < rules::kInfinity ? rules::NextAbove(threshold) : NAN;
    }
  }

  __device__ int32_t k() const { return k_; }
  // The lowest score that may be chosen; NaN if none may.
  __device__ float floor() const { return floor_; }

  __device__ const Row& row() const { return row_; }

  __device__ __forceinline__ void Emit(int32_t place, int32_t token) const {
    call_.indices[Start() + place] = token;
    if (call_.values == nullptr) return;
    call_.values[Start() + place] = Format::Score(__ldg(Elements<Format>(row_) + token));
  }

  // Emits token_at(i) in `count` places from one on.
  template <typename TokenAt>
  __device__ __forceinline__ void EmitAll(int32_t place, int32_t count, TokenAt token_at) const {
    int32_t* indices = call_.indices + Start() + place;
    if (call_.values != nullptr)
      return ForThreads(count, [&](int32_t i) { Emit(place + i, token_at(i)); });
#pragma unroll 1
    for (int32_t first = Thread(); first < count; first += kLoadsInFlight * kThreads) {
#pragma unroll
      for (int32_t i = 0; i < kLoadsInFlight * kThreads; i += kThreads) {
        if (first + i < count) indices[first + i] = token_at(first + i);
      }
    }
  }

  // After `found` places have been emitted.
  __device__ __forceinline__ void Finish(int32_t found, bool has_nan) const {
    if (!Team::IsLeader()) return;
    ForThreads(static_cast<int32_t>(call_.width) - found, [&](int32_t i) {
      call_.indices[Start() + found + i] = call_.fill;
      if (call_.values != nullptr) call_.values[Start() + found + i] = Sign() * -rules::kInfinity;
    });
    if (Thread() != 0) return;
    call_.statuses[Team::Index()] = !is_valid_ ? LOGITD_ROW_INVALID
                                    : has_nan  ? LOGITD_ROW_NAN
                                               : LOGITD_ROW_OK;
  }

 private:
  __device__ float Sign() const { return call_.lowest_first ? -1.0F : 1.0F; }
  __device__ int64_t Start() const { return Team::Index() * call_.width; }

  const LogitdTopKCall& call_;
  Row row_;
  bool is_valid_ = false;
  int32_t k_ = 0;
  float floor_ = -rules::kInfinity;
};

inline Shape ShapeOf(const LogitdTopKCall& call) {
  const LogitdMatrix& scores = call.scores;
  return {scores.rows, scores.columns * rules::ElementBytes(scores.dtype),
          call.sorted ? kQuietSplitting : kUnsortedSplitting};
}

}  // namespace logitd::cuda
