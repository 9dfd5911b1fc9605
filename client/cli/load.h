// logitctl load: measures a server under Sample calls, and checks a share of its answers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "logitd/client.h"

namespace logitd::cli {

// The flags of the same names. Every combination of the lists is run.
struct LoadOptions {
  std::vector<std::string> transports = {"inline"};
  std::vector<std::string> concurrency = {"1"};
  std::vector<std::string> rows = {"1"};
  int64_t columns = 0;
  bool mixed = true;
  double rate = 0;
  absl::Duration duration = absl::Seconds(5);
  double check = 0.01;
};

// One combination, as a whole run of it went. Times are in microseconds.
struct LoadResult {
  std::string transport;
  int concurrency = 0;
  int64_t rows = 0;
  int64_t served = 0;
  int64_t refused = 0;  // With RESOURCE_EXHAUSTED.
  int64_t failed = 0;
  int64_t unsent = 0;  // Due in an open loop, but no caller was free before the end.
  int64_t checked = 0;
  int64_t wrong = 0;
  absl::Status first_failure;
  double rows_per_second = 0;
  double p50 = 0;
  double p99 = 0;
  double p999 = 0;
  // The server's means over all its calls in that time.
  double queue = 0;
  double copy = 0;
  double kernel = 0;
  double calls_per_launch = 0;
  double cpu_share = 0;  // Of the calls, which a server with a GPU ran on the CPU.
};

// Shows its progress if standard error is a terminal.
absl::StatusOr<std::vector<LoadResult>> RunLoad(const Client& client, const LoadOptions& options,
                                                absl::Duration timeout);

std::string LoadTable(const std::vector<LoadResult>& results);
std::string LoadJson(const std::vector<LoadResult>& results);

}  // namespace logitd::cli
