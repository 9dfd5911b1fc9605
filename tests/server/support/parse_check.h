// Holds the copy-free parser to protobuf's. For the tests and the fuzzer.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/str_join.h"
#include "logitd/v1/sampler.pb.h"
#include "proto/wire/decode.h"
#include "proto/wire/inline.h"

namespace logitd::testing {

enum class Parsed { kDiffers, kRefused, kCopied, kLeftInPlace };

template <typename Request>
v1::Tensor& LogitsIn(Request& request) {
  return wire::LogitsOf(request);
}

inline v1::Tensor& LogitsIn(v1::StreamRequest& request) {
  if (request.has_filter()) return wire::LogitsOf(*request.mutable_filter());
  if (request.has_top_k()) return wire::LogitsOf(*request.mutable_top_k());
  if (request.has_verify()) return wire::LogitsOf(*request.mutable_verify());
  return wire::LogitsOf(*request.mutable_sample());
}

// Parses `bytes` as they would arrive in slices of `slice_bytes`.
template <typename Request>
Parsed CompareParsers(absl::string_view bytes, size_t slice_bytes) {
  wire::Rope rope = {""};
  for (size_t at = 0; at < bytes.size(); at += slice_bytes) {
    rope.push_back(bytes.substr(at, slice_bytes));
  }
  Request expected;
  Request actual;
  std::optional<wire::Rope> raw;
  const bool parses = expected.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  if (wire::ParseAroundLogits(rope, actual, raw) != parses) return Parsed::kDiffers;
  if (!parses) return Parsed::kRefused;
  if (raw) {
    v1::Tensor& logits = LogitsIn(actual);
    if (logits.data_case() != v1::Tensor::kRaw || !logits.raw().empty()) return Parsed::kDiffers;
    logits.set_raw(absl::StrJoin(*raw, ""));
  }
  if (actual.SerializeAsString() != expected.SerializeAsString()) return Parsed::kDiffers;
  return raw ? Parsed::kLeftInPlace : Parsed::kCopied;
}

}  // namespace logitd::testing
