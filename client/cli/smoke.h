#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "logitd/client.h"

namespace logitd::cli {

struct SmokeResult {
  std::string check;
  absl::Status status;  // DATA_LOSS for a wrong answer.
};

// Asks the server questions whose answers are known. Stops early if it cannot be reached.
std::vector<SmokeResult> RunSmokeChecks(const Client& client, absl::Duration timeout);

}  // namespace logitd::cli
