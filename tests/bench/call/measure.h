#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "proto/local/descriptor.h"

namespace logitd::bench {

inline constexpr int64_t kColumns = 128'256;
inline constexpr std::array<int64_t, 4> kBatches = {1, 8, 64, 256};

constexpr size_t BytesOf(int64_t rows) { return rows * kColumns * 2; }
inline constexpr size_t kMostBytes = BytesOf(kBatches.back());

// Microseconds for each of kBatches; 0 where nothing was measured.
using Times = std::array<double, kBatches.size()>;

// The median time of `call`, in microseconds.
double Median(const std::function<void()>& call);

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

// Calls `measure` in a process of its own, so that no path warms another's allocator.
template <typename Measure>
auto Isolated(Measure measure) {
  decltype(measure()) result;
  const Child child([&](int socket) {
    result = measure();
    WriteAll(socket, &result, sizeof(result));
  });
  Check(ReadAll(child.socket(), &result, sizeof(result)), "a measurement failed");
  return result;
}

}  // namespace logitd::bench
