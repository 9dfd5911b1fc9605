#pragma once

#include "absl/status/status.h"
#include "google/protobuf/message.h"

namespace logitd::rpc {

// INVALID_ARGUMENT if the message holds a field or an enum value that this build does not know.
// Ignoring one could drop a newer client's constraint and return a token that it forbids.
absl::Status RefuseUnknown(const google::protobuf::Message& message);

}  // namespace logitd::rpc
