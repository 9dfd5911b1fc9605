#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "proto/local/descriptor.h"

namespace logitd::bench {

inline constexpr int64_t kColumns = 128'256;
inline constexpr std::array<int64_t, 4> kBatches = {1, 8, 64, 256};

constexpr size_t BytesOf(int64_t rows) { return rows * kColumns * 2; }
inline constexpr size_t kMostBytes = BytesOf(kBatches.back());

double Median(std::vector<double> values);

// These end the process on a failure.
void Check(bool ok, const char* what);
void Check(const absl::Status& status);
template <typename T>
T Checked(absl::StatusOr<T> value) {
  Check(value.status());
  return std::move(*value);
}

// Transfer whole messages on a blocking socket. Reading is false at the socket's end.
void WriteAll(int socket, const void* data, size_t bytes);
bool ReadAll(int socket, void* data, size_t bytes);
// Without its end. Nothing at the socket's.
std::optional<std::string> ReadLine(int socket);

// A forked process, which is killed with this object. Fork before gRPC or CUDA has started.
class Child {
 public:
  // `body` gets the other end of socket().
  explicit Child(const std::function<void(int socket)>& body);
  Child(const Child&) = delete;
  ~Child();

  [[nodiscard]] int socket() const { return socket_.get(); }

 private:
  pid_t id_ = 0;
  local::Descriptor socket_;
};

// What one line of the table times, for one batch size.
struct Subject {
  std::function<void()> run;
  std::function<void()> check = [] {};  // Of the last run's result.
  int calls = 1;                        // In one run.
};

using Subjects = std::function<Subject(const std::string& name, int64_t rows)>;

// A process that times its subjects on request, so that none warms another process's allocator. It
// reads lines of "ROWS NAME", and answers each with a line that holds a median in microseconds.
class Worker {
 public:
  // `start` is called in the new process.
  explicit Worker(const std::function<Subjects()>& start);
  // A shell command, which speaks on its standard input and output.
  explicit Worker(const std::string& command);

  // Calls the subject back to back for a few milliseconds, after a warm-up.
  [[nodiscard]] double Time(const std::string& name, int64_t rows) const;

 private:
  Child child_;
};

}  // namespace logitd::bench
