// A server in a process of its own, whose lanes are held from SIGUSR1 until SIGUSR2.
#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <thread>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "server/app/server.h"
#include "tests/server/support/fake_backend.h"

ABSL_FLAG(absl::Duration, launch_timeout, absl::InfiniteDuration(), "As logitd's.");

int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  logitd::app::BlockStopSignals();
  static logitd::testing::Gate gate;
  static sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGUSR1);
  sigaddset(&signals, SIGUSR2);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([] {
    for (int signal = 0; sigwait(&signals, &signal) == 0;) {
      signal == SIGUSR1 ? gate.Hold() : gate.Release();
      std::cout << "gate moved\n" << std::flush;
    }
  }).detach();
  std::cout << "process " << getpid() << '\n' << std::flush;

  logitd::app::Backends backends;
  backends.push_back(std::make_unique<logitd::testing::FakeBackend>(gate));
  return logitd::app::Serve({.listen = "127.0.0.1:0",
                             .admin_listen = "",
                             .region_socket = "",
                             .max_message_bytes = 32 << 20,
                             .max_memory_bytes = 512 << 20,
                             .launch_timeout = absl::GetFlag(FLAGS_launch_timeout),
                             .drain_timeout = absl::ZeroDuration()},
                            std::move(backends));
}
