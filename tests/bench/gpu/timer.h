#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <tuple>

#include "tests/cuda/device.h"

namespace logitd::bench {

class Timer {
 public:
  Timer();
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  // Microseconds a call. One graph holds a call for each input; it is
  // replayed five times, each after flushing the L2 cache, and the median counts.
  double Time(int inputs, const std::function<void(int input, cudaStream_t)>& launch);

  // The timing of Time, for any graph of `inputs` calls. `restore` precedes each flush. A first
  // timing over `give_up_above` is the only one.
  using Step = std::function<void(cudaStream_t)>;
  double TimeReplays(int inputs, const Step& replay, const Step& restore, double give_up_above);

  // As Time, for the fastest kernel that only reads and writes so many bytes.
  double Floor(int inputs, size_t read_bytes, size_t write_bytes);

 private:
  cases::DeviceArena cache_filler_;
  cases::DeviceArena floor_memory_;
  size_t flush_bytes_ = 0;
  void* flush_ = nullptr;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t stop_ = nullptr;
  std::map<std::tuple<int, size_t, size_t>, double> floors_;
};

}  // namespace logitd::bench
