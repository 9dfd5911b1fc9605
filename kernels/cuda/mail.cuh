// How the members of a team tell one another things: each writes into the others' shared memory,
// and a barrier there counts the bytes that arrive. That takes one trip where a cluster barrier and
// a read take three.
//
// In a round of Mail every member writes to every member, and a barrier of its own block comes
// between its reading of one round and its sending of the next. So no member is ever two rounds
// ahead, two inboxes are enough, and a member may exit once it has had its own mail.
#pragma once

#include <cstdint>

#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/tuning.h"

namespace logitd::cuda {

// What a block has done so far, as far as the choice of a buffer or a phase depends on it. Each
// thread keeps its own copy.
class Turns {
 public:
  // Where each one's two bits are.
  enum Kind { kBoard = 0, kParcel = 3, kMail = 6 };

  static __device__ void Open() { Own() = 0; }

  // Returns the number taken before, modulo 4.
  static __device__ uint32_t Take(Kind kind, bool is_taken = true) {
    const uint32_t before = Own();
    Own() = static_cast<uint8_t>((before + (is_taken ? 1 << kind : 0)) & 0b11'0'11'0'11);
    return (before >> kind) & 3;
  }

 private:
  static __device__ uint8_t& Own() {
    __shared__ uint8_t turns[kThreads];
    return turns[Thread()];
  }
};

// A value that travels whole.
template <typename T>
struct alignas(sizeof(T) > 8 ? 16 : sizeof(T)) Post {
  static_assert(sizeof(T) % 4 == 0 && sizeof(T) <= 16);
  T value;
};

class Mail {
 public:
  // Every thread of a team calls Open as it starts, and AwaitTeam before anything is sent.
  static __device__ void Open() {
    if (Team::Size() == 1) return;
    if (Thread() == 0) {
#pragma unroll
      for (int i = 0; i < kCounters; ++i) OpenByteCounter(Counters() + i);
    }
    ArriveInCluster();
  }
  static __device__ void AwaitTeam() {
    if (Team::Size() > 1) WaitInCluster();
  }

  // Every thread of a team of several takes each round, best before the barrier that it follows.
  __device__ explicit Mail(bool is_taken = true) {
    const uint32_t round = Turns::Take(Turns::kMail, is_taken);
    // Grid adds both inboxes to the end of dynamic shared memory.
    const uint32_t from_end = (Team::Size() * kInboxBytesPerMember) << (round & 1);
    inbox_ = static_cast<char*>(DynamicSharedMemory()) + (DynamicSharedBytes() - from_end);
    counter_ = Counters() + (round & 1);
    phase_ = round >> 1;
  }

  // For one warp, whose lanes agree on the value.
  template <typename T>
  __device__ __forceinline__ void Send(const T& value) const {
    if (LaneId() == 0) ExpectBytes(counter_, Team::Size() * sizeof(Post<T>));
    if (LaneId() < Team::Size()) {
      SendBytes(LaneId(), Inbox<T>() + Team::Rank(), Post<T>{value}, counter_);
    }
  }

  // A post from each member, by rank.
  template <typename T>
  __device__ __forceinline__ const Post<T>* Receive() const {
    WaitForBytes(counter_, phase_);
    return Inbox<T>();
  }

  // For as many warps as there are members, which agree on each lane's value.
  template <typename T>
  __device__ __forceinline__ void SendByLane(const T& value) const {
    if (Thread() == 0) ExpectBytes(counter_, Team::Size() * 32 * sizeof(Post<T>));
    SendBytes(WarpId(), Inbox<T>() + Team::Rank() * 32 + LaneId(), Post<T>{value}, counter_);
  }

  template <typename T>
  __device__ __forceinline__ T SumByLane() const {
    constexpr int kAtOnce = sizeof(T) > 8 ? 4 : 8;
    const Post<T>* own = Receive<T>() + LaneId();
    T sum{};
#pragma unroll 1
    for (int first = 0; first < Team::Size(); first += kAtOnce) {
      Post<T> parts[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        parts[i] = i < Team::Size() ? own[(first + i) * 32] : Post<T>{};
#pragma unroll
      for (const Post<T>& part : parts) sum += part.value;
    }
    return sum;
  }

 private:
  friend class Parcel;
  static constexpr int kCounters = 3;

  // Of each inbox, then of parcels.
  static __device__ uint64_t* Counters() {
    __shared__ uint64_t counters[kCounters];
    return counters;
  }

  template <typename T>
  __device__ Post<T>* Inbox() const {
    return static_cast<Post<T>*>(inbox_);
  }

  void* inbox_;
  uint64_t* counter_;
  uint32_t phase_;
};

// Any number of values, for places that the round of Mail before it has settled. Every thread of a
// team takes each parcel, and a member that is sent nothing may skip Receive if it takes no other.
class Parcel {
 public:
  __device__ Parcel() : phase_(Turns::Take(Turns::kParcel) & 1) {}

  template <typename T>
  __device__ void Send(int rank, T* to, const T& value) const {
    SendBytes(rank, reinterpret_cast<Post<T>*>(to), Post<T>{value}, Counter());
  }

  // For the whole block.
  __device__ void Receive(uint32_t bytes) const {
    if (Thread() == 0) ExpectBytes(Counter(), bytes);
    WaitForBytes(Counter(), phase_);
  }

 private:
  static __device__ uint64_t* Counter() { return Mail::Counters() + 2; }

  uint32_t phase_;
};

}  // namespace logitd::cuda
