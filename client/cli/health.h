#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "logitd/client.h"

namespace logitd::cli {

// What gRPC's standard health service says, such as "SERVING".
absl::StatusOr<std::string> CheckHealth(const Client& client, absl::Duration timeout);

}  // namespace logitd::cli
