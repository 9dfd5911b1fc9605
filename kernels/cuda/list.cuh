// Collects the tokens that a pass chooses into a list in shared memory.
#pragma once

#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/visit.cuh"
#include "kernels/cuda/workspace.cuh"

namespace logitd::cuda {

// How many entries each member of a team has.
struct Shares {
  int32_t by_lane;  // Of member i in lane i, and 0 in later ones.
  int32_t own = __shfl_sync(kAllLanes, by_lane, Team::Rank());
  int32_t earlier = WarpReduce<Add>(LaneId() < Team::Rank() ? by_lane : 0);
  int32_t total = WarpReduce<Add>(by_lane);

  __device__ int32_t OfOthers() const { return total - own; }
};

// Puts this member's entries after each other member's own, or only the leader's. All must fit.
template <typename T>
__device__ __forceinline__ void SendToTeam(const Parcel& parcel, T* entries, const Shares& shares,
                                           bool to_leader = false) {
  if (shares.own == 0) return;
  const int recipient_bits = to_leader ? 0 : BitWidth(Team::Size() - 1);
  const int rank = Thread() & ((1 << recipient_bits) - 1);
  const int32_t theirs = __shfl_sync(kAllLanes, shares.by_lane, rank);
  T* to = entries + shares.earlier + (rank > Team::Rank() ? theirs : 0);
  if (rank == Team::Rank()) return;
#pragma unroll 1
  for (int32_t i = Thread() >> recipient_bits; i < shares.own; i += kThreads >> recipient_bits) {
    parcel.Send(rank, to + i, entries[i]);
  }
}

// The list or a shorter one, while a pass fills it.
struct Roster {
  Entry* entries;
  int32_t capacity;
  int32_t* claimed;

  static __device__ Roster OfList() { return {Shared().list, kListCapacity, Shared().claimed}; }
  static __device__ Roster OfShortlist() {
    return {Shared().shortlist, kShortlistCapacity, Shared().claimed + 1};
  }

  // Appends the tokens that pass the test, in no fixed order.
  template <int N, typename Test>
  __device__ __forceinline__ void Append(int32_t first_token, const float (&scores)[N],
                                         Test test) const {
    static_assert(N <= kListSlack);
    const uint32_t chosen = Choose(first_token, scores, test);
    if (chosen == 0) return;
    const int32_t place = ClaimPlaces(claimed, __popc(chosen));
    if (place >= capacity) return;
    Entry* next = entries + place;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if ((chosen & (1U << i)) != 0) *next++ = {first_token + i, scores[i]};
    }
  }
};

// How many tokens passed, room or no room.
struct Claims {
  int32_t of_list;
  int32_t of_shorter;
};

// Ends a crew's pass of Append. Lane i gets the claims of its member i, and later lanes none. A
// barrier must come before the next pass.
__device__ __forceinline__ Claims CloseRosters(Crew crew) {
  int32_t* claimed = Shared().claimed;
  const Mail mail(crew.size > 1);
  __syncthreads();
  const auto take = [&] {
    const Claims own{claimed[0], claimed[1]};
    __syncwarp();
    if (LaneId() == 0) claimed[0] = claimed[1] = 0;
    return own;
  };
  if (crew.size > 1) return PostByMember(mail, take).OwnOr({});
  const Claims own = LaneId() == 0 ? Claims{claimed[0], claimed[1]} : Claims{};
  __syncthreads();
  if (Thread() == 0) claimed[0] = claimed[1] = 0;
  return own;
}

// Ends a crew's pass of Append to one roster, and returns how many tokens passed. If they fit, each
// member has them all.
__device__ __forceinline__ int32_t FinishRoster(Crew crew, const Roster& roster) {
  const Claims claims = CloseRosters(crew);
  const Shares shares{claims.of_list + claims.of_shorter};
  if (crew.size > 1 && shares.total <= roster.capacity) {
    const Parcel parcel;
    SendToTeam(parcel, roster.entries, shares);
    parcel.Receive(shares.OfOthers() * sizeof(Entry));
  }
  return shares.total;
}

// Lists this member's tokens of the row that pass the test, all of which are at or above `floor`.
template <typename Format, typename Test>
__device__ __forceinline__ void AppendFromRow(float floor, Test test) {
  Source<Format>().ForEach(InBins(), floor, [&](int32_t first_token, const auto& scores) {
    Roster::OfList().Append(first_token, scores, test);
  });
}

}  // namespace logitd::cuda
