#pragma once

#include <grpcpp/support/status.h>

#include "absl/status/status.h"

namespace logitd::wire {

// The two libraries number their codes alike.
inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace logitd::wire
