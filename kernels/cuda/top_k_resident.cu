// TopK for a row that fits in its team's shared memory. There the row is cheap to go through, so it
// needs no summaries: histograms of the order key's digits find the cut, and one scan places the
// chosen tokens.
#include <cstddef>
#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/histogram.cuh"
#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/sort.cuh"
#include "kernels/cuda/top_k.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"
#include "kernels/rules/number.h"

namespace logitd::cuda {
namespace {

// A member's chunks take the place of the workspace from its list on.
constexpr size_t kSharedBytes =
    offsetof(Workspace, list) + kResidentTokens * sizeof(float) + 2 * sizeof(Chunk);

// A member's slice, between a chunk for the tokens before it and one for those after. Places in
// those two that hold no token hold NaN.
template <typename Format>
class Resident {
 public:
  // Ends with a barrier.
  __device__ __forceinline__ explicit Resident(const Row& row)
      : count_(row.end - row.begin + 2), first_token_(FirstToken<Format>(row, row.begin - 1)) {
    ForThreads(count_ - 2,
               [&](int32_t i) { CopyAsync(Chunks() + i + 1, row.chunks + row.begin + i, true); });
    if (Thread() < 2 * Format::kPerChunk) LoadEdge(row);
    WaitForAllCopies();
    ForThreads(count_ - 2, [&](int32_t i) {
      Chunk chunk[] = {Chunks()[i + 1]};
      has_nan_ |= isnan(Format::HighestOrNan(chunk[0]));
      if (row.overlay.flip == 0) return;
      ApplyOverlay<Format>(row.overlay, {0}, chunk);
      Chunks()[i + 1] = chunk[0];
    });
    __syncthreads();
  }

  // Of what this thread loaded.
  __device__ bool has_nan() const { return has_nan_; }

  // Calls visit(first_token, scores) for a run of chunks; lower threads have the lower tokens.
  template <typename Visit>
  __device__ __forceinline__ void ForOwn(Visit visit) const {
    const int32_t end = min(count_, (Thread() + 1) * Run());
#pragma unroll 1
    for (int32_t i = Thread() * Run(); i < end; ++i) {
      float scores[Format::kPerChunk];
      Unpack<Format>(Chunk(Chunks()[i]), scores);
      visit(first_token_ + (i << Format::kChunkBits), scores);
    }
  }

  // This thread's i-th token.
  __device__ Entry Own(int32_t i) const {
    const int32_t at = ((Thread() * Run()) << Format::kChunkBits) + i;
    return {first_token_ + at, Format::Score(reinterpret_cast<const Element*>(Chunks())[at])};
  }

 private:
  using Element = typename Format::Element;

  // Odd, which puts neighbouring threads in different banks.
  __device__ int32_t Run() const { return ((count_ + kThreads - 1) / kThreads) | 1; }

  static __device__ Chunk* Chunks() { return reinterpret_cast<Chunk*>(Shared().list); }

  __device__ void LoadEdge(const Row& row) {
    const bool is_after = Thread() >= Format::kPerChunk;
    const int32_t at = Thread() + (is_after ? (count_ - 2) << Format::kChunkBits : 0);
    const int32_t token = first_token_ + at;
    const bool is_own = Team::Rank() == (is_after ? Team::Size() - 1 : 0);
    auto bits = static_cast<Element>(~0U);
    if (is_own && token >= 0 && token < row.length) {
      bits = static_cast<Element>(Elements<Format>(row)[token] ^ row.overlay.flip);
      has_nan_ = isnan(Format::Score(bits));
    }
    reinterpret_cast<Element*>(Chunks())[at] = bits;
  }

  int32_t count_;
  int32_t first_token_;
  bool has_nan_ = false;
};

// The k-th highest score is in [low, high], which holds no other value of the row, and `room` of
// the tokens there are among the k highest.
struct Band {
  float low;
  float high;
  uint32_t room;
};

template <typename Format>
__device__ __forceinline__ Band FindBand(const Resident<Format>& resident, uint32_t k,
                                         float floor) {
  constexpr int kDigitBits = 11;
  static_assert(kBins == 1 << kDigitBits);
  // Two digits tell all 16-bit values apart.
  constexpr int kLastShift = sizeof(typename Format::Element) == 2 ? 32 - 2 * kDigitBits : 0;
  Band band{floor, rules::kInfinity, k};
  uint32_t top_key = ~0U;
#pragma unroll 1
  for (int shift = 32 - kDigitBits; true; shift = max(shift - kDigitBits, 0)) {
    const Histogram<uint32_t> histogram;
    resident.ForOwn([&](int32_t /*first_token*/, const auto& scores) {
      // A branch for each token would cost more than counting the others in a spare bin.
      bool any = false;
      uint32_t bins[Format::kPerChunk];
#pragma unroll
      for (int i = 0; i < Format::kPerChunk; ++i) {
        const bool is_in = scores[i] >= band.low && scores[i] <= band.high;
        bins[i] = is_in ? (top_key - rules::OrderKey(scores[i])) >> shift : kBins;
        any |= is_in;
      }
      if (!any) return;
#pragma unroll
      for (const uint32_t bin : bins) histogram.Add(static_cast<int>(bin), 1);
    });
    const auto crossing =
        histogram.Cross(Crew::OfTeam(), [&](uint32_t /*total*/) { return band.room; });
    if (crossing.bin < 0) return {floor, floor, k};

    top_key -= static_cast<uint32_t>(crossing.bin) << shift;
    // The keys at the ends of a bin may stand for NaN, or for the -0.0 that no score has.
    const uint32_t low = max(top_key - ((1U << shift) - 1), rules::OrderKey(floor));
    const uint32_t high =
        min(top_key == 0x7FFFFFFFU ? top_key - 1 : top_key, rules::OrderKey(rules::kInfinity));
    band = {rules::FromOrderKey(low), rules::FromOrderKey(high), crossing.remaining};
    if (shift == kLastShift) return band;
  }
}

// Tokens above the band and in it, and threads that met a NaN, side by side for one scan.
struct Counts {
  static constexpr int kBits = 21;
  uint64_t packed;

  static __device__ Counts Of(uint32_t above, uint32_t tied, bool has_nan) {
    return {above | (uint64_t{tied} << kBits) | (uint64_t{has_nan} << (2 * kBits))};
  }
  __device__ uint32_t Above() const { return packed % (1U << kBits); }
  __device__ uint32_t Tied() const { return (packed >> kBits) % (1U << kBits); }
  __device__ bool HasNan() const { return (packed >> (2 * kBits)) != 0; }
};

template <typename Format>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    ResidentTopKKernel(const __grid_constant__ LogitdTopKCall call) {
  Boards::Open();
  const TopKRow<Format> top(call);
  const Resident<Format> resident(top.Open());
  const Band band = top.k() > 0 ? FindBand(resident, top.k(), top.floor()) : Band{NAN, NAN, 0};

  // Count what comes before each thread.
  static_assert(kResidentTokens / kThreads + 2 * Format::kPerChunk <= 64);
  uint64_t reaching = 0;  // A bit for each own token.
  int seen = 0;
  uint32_t above = 0;
  uint32_t tied = 0;
  resident.ForOwn([&](int32_t first_token, const auto& scores) {
    const uint32_t reach = Choose(
        first_token, scores, [&](int32_t /*token*/, float score) { return score >= band.low; });
    const uint32_t pass = Choose(first_token, scores,
                                 [&](int32_t /*token*/, float score) { return score > band.high; });
    reaching |= uint64_t{reach} << seen;
    seen += Format::kPerChunk;
    above += __popc(pass);
    tied += __popc(reach & ~pass);
  });
  const auto sums = TeamPrefixSum(Counts::Of(above, tied, resident.has_nan()).packed);
  const Counts before{sums.earlier_members + sums.earlier_threads};
  const Counts all{sums.of_team};
  const auto found =
      static_cast<int32_t>(all.HasNan() ? 0 : all.Above() + min(all.Tied(), band.room));

  // Place the chosen.
  uint32_t ties = before.Tied();
  auto place = static_cast<int32_t>(before.Above() + min(ties, band.room));
  uint64_t* leaders_keys = Crew::OfTeam().Locate(0, Shared().rank_keys);
#pragma unroll 1
  for (; found > 0 && reaching != 0; reaching &= reaching - 1) {
    const auto [token, score] = resident.Own(__ffsll(static_cast<int64_t>(reaching)) - 1);
    if (score <= band.high && ties++ >= band.room) continue;
    if (call.sorted) {
      leaders_keys[place++] = rules::RankKey(score, token);
    } else {
      top.Emit(place++, token, score);
    }
  }
  if (call.sorted) {
    Crew::OfTeam().SyncWrites();
  } else {
    Crew::OfTeam().Sync();
  }
  if (!Team::IsLeader()) return;
  if (call.sorted) {
    EmitSorted(found, [&](int32_t at, int32_t token, float score) { top.Emit(at, token, score); });
  }
  top.Finish(found, all.HasNan());
}

}  // namespace

cudaError_t LaunchResidentTopK(const LogitdTopKCall& call, cudaStream_t stream) {
  const int64_t columns = call.scores.columns;
  if (call.sorted && call.width > kSortCapacity) return cudaErrorNotSupported;
  const Shape shape{.rows = call.scores.rows,
                    .useful_team = columns / kMinResidentTokens,
                    .needed_team = (columns + kResidentTokens - 1) / kResidentTokens};
  return WithFormat(call.scores.dtype, [&]<typename Format>(Format) {
    return GridOf<ResidentTopKKernel<Format>>(kSharedBytes).Launch(&call, shape, stream);
  });
}

}  // namespace logitd::cuda
