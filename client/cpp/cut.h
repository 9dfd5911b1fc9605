// Decides into how many pieces a batch is split.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "client/cpp/split.h"

namespace logitd::client {

// Halves the piece until its parts fit the limits and, where they can, have `wanted_bytes` of
// logits at most. `Request` is one of the four operations' requests.
template <typename Request>
absl::Status Cut(Piece<Request> piece, const v1::Limits& limits, int64_t wanted_bytes,
                 std::vector<Piece<Request>>& pieces);

}  // namespace logitd::client
