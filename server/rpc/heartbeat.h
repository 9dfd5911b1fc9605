#pragma once

#include <thread>

namespace logitd::rpc {

// In gRPC 1.51 a thread that runs callbacks sleeps for 100 ms after each second without one. The
// threads of an idle server do so together, and a call that comes then waits for them. This gives
// one of them a callback in each such second, and sends nothing.
class Heartbeat {
 public:
  Heartbeat();

 private:
  std::jthread thread_;
};

}  // namespace logitd::rpc
