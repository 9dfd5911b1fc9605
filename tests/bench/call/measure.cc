#include "tests/bench/call/measure.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <vector>

namespace logitd::bench {

double Median(const std::function<void()>& call) {
  using Clock = std::chrono::steady_clock;
  constexpr size_t kWarmUp = 3;
  constexpr size_t kLeast = kWarmUp + 7;
  const Clock::time_point end = Clock::now() + std::chrono::milliseconds(250);
  std::vector<double> times;
  while (times.size() < kLeast || Clock::now() < end) {
    const Clock::time_point start = Clock::now();
    call();
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  std::sort(times.begin() + kWarmUp, times.end());
  return times[(kWarmUp + times.size()) / 2];
}

void Check(bool ok, const char* what) {
  if (ok) return;
  std::cerr << "logitd_call_bench: " << what << '\n';
  std::_Exit(EXIT_FAILURE);
}

void Check(const absl::Status& status) {
  if (!status.ok()) Check(false, status.ToString().c_str());
}

void WriteAll(int socket, const void* data, size_t bytes) {
  Check(send(socket, data, bytes, MSG_NOSIGNAL) == static_cast<ssize_t>(bytes), "a write failed");
}

bool ReadAll(int socket, void* data, size_t bytes) {
  return recv(socket, data, bytes, MSG_WAITALL) == static_cast<ssize_t>(bytes);
}

Child::Child(const std::function<void(int socket)>& body) {
  int ends[2];
  Check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, "socketpair failed");
  socket_ = local::Descriptor(ends[0]);
  const local::Descriptor other(ends[1]);
  id_ = fork();
  Check(id_ >= 0, "fork failed");
  if (id_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  socket_ = {};
  body(other.get());
  std::_Exit(EXIT_SUCCESS);
}

Child::~Child() {
  kill(id_, SIGTERM);
  waitpid(id_, nullptr, 0);
}

}  // namespace logitd::bench
