#include "tests/bench/call/measure.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <map>
#include <utility>

namespace logitd::bench {

namespace {

using Clock = std::chrono::steady_clock;

// tests/python/bench_paths.py has the same.
constexpr std::chrono::milliseconds kWarmUp(4);
constexpr std::chrono::milliseconds kBurst(12);

// The median of at least one run.
double RunFor(const Subject& subject, Clock::duration duration) {
  const Clock::time_point end = Clock::now() + duration;
  std::vector<double> times;
  do {
    const Clock::time_point start = Clock::now();
    subject.run();
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  } while (Clock::now() < end);
  return Median(std::move(times)) / subject.calls;
}

void WriteLine(int socket, std::string line) {
  line += '\n';
  WriteAll(socket, line.data(), line.size());
}

void Serve(int socket, const Subjects& subjects) {
  std::map<std::string, Subject> made;
  while (const std::optional<std::string> line = ReadLine(socket)) {
    const auto [entry, is_new] = made.try_emplace(*line);
    Subject& subject = entry->second;
    if (is_new) subject = subjects(line->substr(line->find(' ') + 1), std::stoll(*line));
    RunFor(subject, kWarmUp);
    const double time = RunFor(subject, kBurst);
    subject.check();
    WriteLine(socket, std::to_string(time));
  }
}

}  // namespace

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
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

std::optional<std::string> ReadLine(int socket) {
  std::string line;
  for (char next = 0; ReadAll(socket, &next, 1); line += next) {
    if (next == '\n') return line;
  }
  return std::nullopt;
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

Worker::Worker(const std::function<Subjects()>& start)
    : child_([&](int socket) { Serve(socket, start()); }) {}

Worker::Worker(const std::string& command)
    : child_([&](int socket) {
        dup2(socket, STDIN_FILENO);
        dup2(socket, STDOUT_FILENO);
        execl("/bin/sh", "sh", "-c", ("exec " + command).c_str(), nullptr);
      }) {}

double Worker::Time(const std::string& name, int64_t rows) const {
  WriteLine(child_.socket(), std::to_string(rows) + " " + name);
  const std::optional<std::string> answer = ReadLine(child_.socket());
  Check(answer.has_value(), ("a measurement failed: " + name).c_str());
  return std::stod(answer.value_or(""));
}

}  // namespace logitd::bench
