// Reads and writes a request's inline logits without copying them, in protobuf's own wire format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "google/protobuf/message.h"
#include "proto/wire/tensor.h"

namespace logitd::wire {

// Bytes that lie in several places, in order.
using Rope = std::vector<absl::string_view>;

// Parses a StreamRequest, or the request of one operation, and accepts exactly what protobuf does.
// If it sets `raw`, those are the bytes of the logits' `raw` field, which the message has as empty.
bool ParseAroundLogits(const Rope& bytes, google::protobuf::Message& message,
                       std::optional<Rope>& raw);

// The start of a field of `bytes` bytes.
std::string FieldHeader(int number, size_t bytes);

// What turns a serialized request without logits, and the packed elements of `logits` after it,
// into a request with them. It goes between the two.
std::string LogitsHeader(const TensorView& logits);

}  // namespace logitd::wire
