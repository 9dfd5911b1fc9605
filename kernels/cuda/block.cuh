// Reductions and scans whose result every thread gets. Each is also a barrier of its warp or crew.
#pragma once

#include <cstdint>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
#include <cuda/functional>

#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/mail.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/tuning.h"
#include "kernels/rules/number.h"

namespace logitd::cuda {

// The one thread of a team that writes a row's scalar results.
__device__ __forceinline__ bool IsWriter() { return Team::IsLeader() && Thread() == 0; }

// Shares out [0, count). Counts are small, where an unrolled loop costs more than it saves.
template <typename Index, typename Use>
__device__ __forceinline__ void ForThreads(Index count, Use use) {
#pragma unroll 1
  for (Index i = Thread(); i < count; i += kThreads) use(i);
}

// A bit for each of the first 32 multiples of kThreads that is below a limit above -kThreads.
__device__ __forceinline__ uint32_t TurnsBelow(int32_t limit) {
  return __funnelshift_lc(~0U, 0, (limit + kThreads - 1) >> kThreadBits);
}

// Keeps the bits that test(first) sets, which judges kAtOnce of them.
template <int kAtOnce, typename Test>
__device__ __forceinline__ uint32_t BitsWhere(uint32_t bits, Test test) {
  uint32_t kept = 0;
#pragma unroll 1
  for (int first = 0; __funnelshift_rc(bits, 0, first) != 0; first += kAtOnce)
    kept |= test(first) << first;
  return kept & bits;
}

using Add = ::cuda::std::plus<>;
using Highest = ::cuda::maximum<>;
using Lowest = ::cuda::minimum<>;

template <typename Op, typename T>
__device__ __forceinline__ T WarpReduce(T value) {
  if constexpr (::cuda::std::is_same_v<T, uint32_t> || ::cuda::std::is_same_v<T, int32_t>) {
    // CUB promises its result to the first lane only.
    if constexpr (::cuda::std::is_same_v<Op, Add>) return __reduce_add_sync(kAllLanes, value);
    if constexpr (::cuda::std::is_same_v<Op, Highest>) return __reduce_max_sync(kAllLanes, value);
    if constexpr (::cuda::std::is_same_v<Op, Lowest>) return __reduce_min_sync(kAllLanes, value);
  } else {
    typename cub::WarpReduce<T>::TempStorage unused;
    const T result = cub::WarpReduce<T>(unused).Reduce(value, Op{});
    return __shfl_sync(kAllLanes, result, 0);
  }
}

// Integer keys reduce in one instruction; floats take five shuffles.
__device__ __forceinline__ float WarpHighest(float value) {
  return rules::FromOrderKey(WarpReduce<Highest>(rules::OrderKey(value)));
}

// Likewise in two.
template <>
__device__ __forceinline__ uint64_t WarpReduce<Highest, uint64_t>(uint64_t value) {
  const auto high = WarpReduce<Highest>(static_cast<uint32_t>(value >> 32));
  const auto low = WarpReduce<Highest>(value >> 32 == high ? static_cast<uint32_t>(value) : 0U);
  return (uint64_t{high} << 32) | low;
}

// And in three.
template <>
__device__ __forceinline__ uint64_t WarpReduce<Add, uint64_t>(uint64_t value) {
  constexpr int kLimbBits = 22;
  uint64_t sum = 0;
#pragma unroll
  for (int shift = 0; shift < 64; shift += kLimbBits) {
    const auto limb = static_cast<uint32_t>(value >> shift) & ((1U << kLimbBits) - 1);
    sum += uint64_t{WarpReduce<Add>(limb)} << shift;
  }
  return sum;
}

__device__ __forceinline__ float WarpLowest(float value) { return -WarpHighest(-value); }

// The sum over each kLanes neighbouring lanes.
template <int kLanes, typename T>
__device__ __forceinline__ T SumOverNeighbours(T value) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

// The sum up to and including this lane.
template <typename T>
__device__ __forceinline__ T WarpRunningSum(T value) {
  typename cub::WarpScan<T>::TempStorage unused;
  T sum;
  cub::WarpScan<T>(unused).InclusiveSum(value, sum);
  return sum;
}

// Every thread of a kernel calls this first.
__device__ __forceinline__ void OpenBlock() { Turns::Open(); }

// Where warps post values for one another. Posts take turns between two boards, so that one barrier
// serves each: a board is written again only after the barrier of the post that came between.
__device__ __forceinline__ void* NextBoard() {
  __shared__ uint4 boards[2][kWarps];
  return boards[Turns::Take(Turns::kBoard) & 1];
}

// Hands every thread the value of the only thread of its block that offers one.
template <typename T>
__device__ __forceinline__ T Share(bool offers, const T& value) {
  auto* board = static_cast<Post<T>*>(NextBoard());
  if (offers) board->value = value;
  __syncthreads();
  return board->value;
}

// Values from a block's warps or a team's members.
template <typename T>
struct Posts {
  const Post<T>* board;
  int count;

  // That of this lane's index.
  __device__ T OwnOr(const T& none) const {
    return LaneId() < count ? board[LaneId()].value : none;
  }
};

template <typename T>
__device__ __forceinline__ Posts<T> PostByWarp(const T& of_warp) {
  auto* board = static_cast<Post<T>*>(NextBoard());
  if (LaneId() == 0) board[WarpId()].value = of_warp;
  __syncthreads();
  return {board, kWarps};
}

// Follows a barrier. Only the first warp calls of_member().
template <typename OfMember>
__device__ __forceinline__ auto PostByMember(const Mail& mail, OfMember of_member) {
  using T = decltype(of_member());
  if (WarpId() == 0) mail.Send(of_member());
  return Posts<T>{mail.Receive<T>(), Team::Size()};
}

// Returns combine(posts), a function of a whole warp, over all the warps of a crew.
template <typename T, typename Combine>
__device__ __forceinline__ T Exchange(Crew crew, const T& of_warp, Combine combine) {
  const Mail mail(crew.size > 1);
  Posts<T> posts = PostByWarp(of_warp);
  if (crew.size > 1) posts = PostByMember(mail, [&] { return combine(posts); });
  return combine(posts);
}

template <typename T, int N>
struct Values {
  T of[N];

  __device__ T Sum() const {
    T sum = of[0];
#pragma unroll
    for (int i = 1; i < N; ++i) sum += of[i];
    return sum;
  }

  __device__ Values& operator+=(const Values& other) {
#pragma unroll
    for (int i = 0; i < N; ++i) of[i] += other.of[i];
    return *this;
  }
};

// Polls are taken in the order of their construction, which is best done before the barrier that
// they follow.
class Poll {
 public:
  __device__ explicit Poll(Crew crew) : crew_(crew), mail_(crew.size > 1), board_(NextBoard()) {}

  // Adds up own() over the crew, lane by lane, and has each of the first kJudges warps call
  // judge(sums, verdict), in which one lane sets the verdict. Ends with a barrier.
  template <typename Verdict, int kJudges = 1, typename Own, typename Judge>
  __device__ __forceinline__ const Post<Verdict>* Take(Own own, Judge judge) const {
    static_assert(kJudges <= 2);
    auto* verdicts = static_cast<Post<Verdict>*>(board_);
    if (WarpId() < max(crew_.size, kJudges)) {
      auto values = own();
      if (crew_.size > 1) mail_.SendByLane(values);
      if (WarpId() < kJudges) {
        if (crew_.size > 1) values = mail_.SumByLane<decltype(values)>();
        judge(values, verdicts[WarpId()].value);
      }
    }
    __syncthreads();
    return verdicts;
  }

 private:
  Crew crew_;
  Mail mail_;
  void* board_;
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
    values = posts.OwnOr(::cuda::std::is_same_v<Op, Add> ? Values<T, N>{} : values);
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
  if (Team::Size() == 1) return sums;
  const T of_member = PostByMember(Mail(), [&] { return sums.of_block; }).OwnOr(0);
  const T running = WarpRunningSum(of_member);
  sums.earlier_members = __shfl_sync(kAllLanes, running - of_member, Team::Rank());
  sums.of_team = __shfl_sync(kAllLanes, running, kMaxTeam - 1);
  return sums;
}

// The leader's first thread's value: how a team agrees on something read from global memory.
template <typename T>
__device__ __forceinline__ T LeadersValue(const T& value) {
  const T own = Share(Thread() == 0, value);
  return Team::Size() == 1 ? own : PostByMember(Mail(), [&] { return own; }).board->value;
}

}  // namespace logitd::cuda
