#pragma once

#include "absl/status/status.h"
#include "kernels/api/backend.h"

namespace logitd::app {

// Runs every operation on a lane and checks the answers. That also loads the kernels and allocates
// the lane's buffers, so that the first caller does not wait for them.
absl::Status WarmUp(Lane& lane);

}  // namespace logitd::app
