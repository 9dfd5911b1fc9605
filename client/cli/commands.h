#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "client/cli/input.h"
#include "client/cli/load.h"
#include "logitd/client.h"

namespace logitd::cli {

enum ExitCode : int {
  kSuccess = 0,
  kFailure = 1,
  kFailedRows = 2,  // The reply is printed, but some of its rows failed.
};

struct Invocation {
  std::vector<std::string> arguments;  // The command, then its file.
  std::string target;
  std::optional<Credentials> credentials;
  absl::Duration timeout;
  bool json = false;
  std::string output;
  RawFormat raw;
  LoadOptions load;
  // By name. That order sets each mask before its index.
  std::map<std::string, std::string> parameters;
};

// Prints the result on standard output, and errors on standard error.
ExitCode Run(const Invocation& invocation);

}  // namespace logitd::cli
