#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cli/workload.h"
#include "logitd/client.h"

namespace logitd::cli {

// The generated stub's unary call, and the client library's three paths.
inline constexpr std::array<absl::string_view, 4> kTransports = {"generated", "inline", "host",
                                                                 "gpu"};

// Makes one caller's call of a step.
using Sender = std::function<absl::StatusOr<v1::SampleResponse>(uint64_t step)>;

// The client and the workload must outlive it.
absl::StatusOr<Sender> NewSender(const Client& client, absl::string_view transport,
                                 const Workload& workload, int caller, absl::Duration timeout);

}  // namespace logitd::cli
