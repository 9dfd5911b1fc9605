// Reductions and scans whose result every thread gets. Each is also a barrier of its warp or crew.
#pragma once

#include <cstdint>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
#include <cuda/functional>

#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/tuning.h"
#include "kernels/rules/number.h"

namespace logitd::cuda {

inline constexpr uint32_t kAllLanes = 0xFFFFFFFFU;

__device__ __forceinline__ int Thread() {
  __builtin_assume(threadIdx.x < kThreads);
  return static_cast<int>(threadIdx.x);
}
__device__ __forceinline__ int LaneId() { return Thread() & 31; }
__device__ __forceinline__ int WarpId() { return Thread() >> 5; }

// The one thread of a team that writes a row's scalar results.
__device__ __forceinline__ bool IsWriter() { return Team::IsLeader() && Thread() == 0; }

// Shares out [0, count). Counts are small, where an unrolled loop costs more than it saves.
template <typename Index, typename Use>
__device__ __forceinline__ void ForThreads(Index count, Use use) {
#pragma unroll 1
  for (Index i = Thread(); i < count; i += kThreads) use(i);
}

using Add = ::cuda::std::plus<>;
using Highest = ::cuda::maximum<>;
using Lowest = ::cuda::minimum<>;

template <typename Op, typename T>
__device__ __forceinline__ T WarpReduce(T value) {
  typename cub::WarpReduce<T>::TempStorage unused;
  const T result = cub::WarpReduce<T>(unused).Reduce(value, Op{});
  return __shfl_sync(kAllLanes, result, 0);
}

// Integer keys reduce in one instruction; floats take five shuffles.
__device__ __forceinline__ float WarpHighest(float value) {
  return rules::FromOrderKey(WarpReduce<Highest>(rules::OrderKey(value)));
}

__device__ __forceinline__ float WarpLowest(float value) { return -WarpHighest(-value); }

// The sum up to and including this lane.
template <typename T>
__device__ __forceinline__ T WarpRunningSum(T value) {
  typename cub::WarpScan<T>::TempStorage unused;
  T sum;
  cub::WarpScan<T>(unused).InclusiveSum(value, sum);
  return sum;
}

// Where warps post values for one another. Posts take turns between two boards, so that one barrier
// serves each: a board is written again only after the barrier of the post that came between.
class Boards {
 public:
  // Every thread of a kernel calls this first.
  static __device__ void Open() { State().turns[Thread()] = 0; }

  template <typename T>
  struct alignas(sizeof(T) > 8 ? 16 : sizeof(T)) Post {
    T value;
  };

  template <typename T>
  static __device__ Post<T>* Next(Crew crew) {
    static_assert(sizeof(Post<T>) <= sizeof(uint4));
    const int scope = crew.size > 1 ? 1 : 0;
    const int turns = State().turns[Thread()] ^ (1 << scope);
    State().turns[Thread()] = static_cast<uint8_t>(turns);
    return reinterpret_cast<Post<T>*>(State().boards[scope][(turns >> scope) & 1]);
  }

 private:
  struct Storage {
    uint4 boards[2][2][kWarps];
    uint8_t turns[kThreads];
  };

  static __device__ Storage& State() {
    __shared__ Storage storage;
    return storage;
  }
};

// Hands every thread the value of the only thread of its block that offers one.
template <typename T>
__device__ __forceinline__ T Share(Crew crew, bool offers, const T& value) {
  auto* board = Boards::Next<T>(crew);
  if (offers) board->value = value;
  crew.Sync();
  return board->value;
}

// The values that a crew's warps have posted, shared out over the lanes of one warp.
template <typename T>
struct Posts {
  Crew crew;
  const Boards::Post<T>* board;

  // Calls take(value) in a lane whose index is the posting warp's, modulo kWarps.
  template <typename Take>
  __device__ __forceinline__ void ForOwn(Take take) const {
    if (crew.size == 1) {
      if (LaneId() < kWarps) take(board[LaneId()].value);
      return;
    }
    constexpr int kRanksAtOnce = 32 / kWarps;
    Boards::Post<T> posts[kMaxTeam / kRanksAtOnce];
#pragma unroll
    for (int i = 0; i < kMaxTeam / kRanksAtOnce; ++i) {
      const int rank = i * kRanksAtOnce + LaneId() / kWarps;
      posts[i] = Team::Read(rank & (crew.size - 1), board[LaneId() % kWarps]);
    }
#pragma unroll
    for (int i = 0; i < kMaxTeam / kRanksAtOnce; ++i) {
      if (i * kRanksAtOnce < crew.size) take(posts[i].value);
    }
  }
};

template <typename T>
__device__ __forceinline__ Posts<T> PostByWarp(Crew crew, const T& of_warp) {
  auto* board = Boards::Next<T>(crew);
  if (LaneId() == 0) board[WarpId()].value = of_warp;
  crew.Sync();
  return {crew, board};
}

// Returns combine(posts), a function of a whole warp. In a team one warp of each block calls it,
// since reads of other blocks' memory are slow when many come at once.
template <typename T, typename Combine>
__device__ __forceinline__ T Exchange(Crew crew, const T& of_warp, Combine combine) {
  const Posts<T> posts = PostByWarp(crew, of_warp);
  T result{};
  if (crew.size == 1 || WarpId() == 0) result = combine(posts);
  return crew.size == 1 ? result : Share(Crew::OfBlock(), Thread() == 0, result);
}

template <typename T, int N>
struct Values {
  T of[N];
};

// Reduces several values for the price of one barrier.
template <typename Op, typename T, int N>
__device__ __forceinline__ Values<T, N> Reduce(Crew crew, Values<T, N> values) {
  const auto reduce_in_warp = [&] {
#pragma unroll
    for (T& value : values.of) value = WarpReduce<Op>(value);
  };
  reduce_in_warp();
  return Exchange(crew, values, [&](const Posts<Values<T, N>>& posts) {
    // Counting a value twice is harmless, except to a sum.
    if constexpr (::cuda::std::is_same_v<Op, Add>) values = {};
    posts.ForOwn([&](const Values<T, N>& other) {
#pragma unroll
      for (int i = 0; i < N; ++i) values.of[i] = Op{}(values.of[i], other.of[i]);
    });
    reduce_in_warp();
    return values;
  });
}

template <typename Op, typename T>
__device__ __forceinline__ T Reduce(Crew crew, T value) {
  return Reduce<Op>(crew, Values<T, 1>{{value}}).of[0];
}

__device__ __forceinline__ float HighestOf(Crew crew, float value) {
  return rules::FromOrderKey(Reduce<Highest>(crew, rules::OrderKey(value)));
}

// The sum over the block's lower threads. A barrier must come between two scans.
template <typename T>
__device__ __forceinline__ T BlockPrefixSum(T value, T& total) {
  using Scan = cub::BlockScan<T, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage storage;
  T before;
  Scan(storage).ExclusiveSum(value, before, total);
  return before;
}

template <typename T>
struct PrefixSums {
  T earlier_threads;  // Of this block.
  T earlier_members;
  T of_block;
  T of_team;
};

template <typename T>
__device__ __forceinline__ PrefixSums<T> TeamPrefixSum(T value) {
  PrefixSums<T> sums{};
  sums.earlier_threads = BlockPrefixSum(value, sums.of_block);
  sums.of_team = sums.of_block;
  const Crew team = Crew::OfTeam();
  if (team.size == 1) return sums;
  auto* board = Boards::Next<T>(team);
  if (Thread() == 0) board->value = sums.of_block;
  team.Sync();
  const T of_member = LaneId() < team.size ? Team::Read(LaneId(), *board).value : 0;
  const T running = WarpRunningSum(of_member);
  sums.earlier_members = __shfl_sync(kAllLanes, running - of_member, Team::Rank());
  sums.of_team = __shfl_sync(kAllLanes, running, kMaxTeam - 1);
  return sums;
}

// The leader's first thread's value: how a team agrees on something read from global memory.
template <typename T>
__device__ __forceinline__ T LeadersValue(const T& value) {
  const Crew team = Crew::OfTeam();
  auto* board = Boards::Next<T>(team);
  if (Thread() == 0) board->value = value;
  team.Sync();
  return team.Read(0, *board).value;
}

}  // namespace logitd::cuda
