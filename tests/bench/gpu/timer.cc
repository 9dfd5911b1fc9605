#include "tests/bench/gpu/timer.h"

#include <algorithm>
#include <array>
#include <limits>

#include "tests/bench/gpu/floor.h"

namespace logitd::bench {

using cases::Check;

Timer::Timer() {
  int cache_bytes = 0;
  Check(cudaDeviceGetAttribute(&cache_bytes, cudaDevAttrL2CacheSize, 0));
  flush_bytes_ = size_t{5} * cache_bytes;
  flush_ = cache_filler_.Allocate(flush_bytes_);
  Check(cudaEventCreate(&start_));
  Check(cudaEventCreate(&stop_));
}

Timer::~Timer() {
  Check(cudaEventDestroy(start_));
  Check(cudaEventDestroy(stop_));
}

double Timer::Time(int inputs, const std::function<void(int, cudaStream_t)>& launch) {
  cudaStream_t stream = cache_filler_.stream();
  const cases::Graph graph(stream, [&] {
    for (int input = 0; input < inputs; ++input) launch(input, stream);
  });
  return TimeReplays(
      inputs, [&](cudaStream_t) { graph.Replay(); }, [](cudaStream_t) {}, cases::kInf);
}

double Timer::TimeReplays(int inputs, const Step& replay, const Step& restore,
                          double give_up_above) {
  Check(cudaDeviceSynchronize());
  cudaStream_t stream = cache_filler_.stream();
  restore(stream);
  replay(stream);  // The first replay also uploads the graph.
  std::array<double, 5> microseconds{};
  for (double& time : microseconds) {
    restore(stream);
    Check(cudaMemsetAsync(flush_, 0, flush_bytes_, stream));
    Check(cudaEventRecord(start_, stream));
    replay(stream);
    Check(cudaEventRecord(stop_, stream));
    Check(cudaEventSynchronize(stop_));
    float milliseconds = 0;
    Check(cudaEventElapsedTime(&milliseconds, start_, stop_));
    time = 1000.0 * milliseconds / inputs;
    if (microseconds[0] > give_up_above) return time;
  }
  std::ranges::sort(microseconds);
  return microseconds[2];
}

double Timer::Floor(int inputs, size_t read_bytes, size_t write_bytes) {
  const auto [known, fresh] = floors_.try_emplace({inputs, read_bytes, write_bytes},
                                                  std::numeric_limits<double>::infinity());
  if (!fresh) return known->second;
  floor_memory_.Reset();
  std::vector<std::pair<void*, void*>> arrays(inputs);
  for (auto& [from, to] : arrays) {
    from = floor_memory_.Allocate(read_bytes + 16);
    to = floor_memory_.Allocate(write_bytes + 16);
  }
  for (int shape = 0; shape < kFloorShapes; ++shape) {
    const double time = Time(inputs, [&](int input, cudaStream_t stream) {
      Check(LaunchFloor(shape, arrays[input].first, read_bytes, arrays[input].second, write_bytes,
                        stream));
    });
    known->second = std::min(known->second, time);
  }
  return known->second;
}

}  // namespace logitd::bench
