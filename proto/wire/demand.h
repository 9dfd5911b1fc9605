// What a call would cost. The server refuses by it and the client splits by it, so the two agree.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/api/call.h"
#include "logitd/v1/sampler.pb.h"
#include "proto/wire/decode.h"

namespace logitd::wire {

inline constexpr int64_t kDefaultMessageBytes = int64_t{256} << 20;

// A reply explains no more rows than this, which bounds its size.
inline constexpr int kMaxRowFaults = 64;

v1::Limits LimitsFor(int64_t max_message_bytes);

// How a reply's tensors are written.
enum class Form { kRaw, kLists };

// In floating point, since the products of a hostile request's sizes overflow integers.
struct Demand {
  double rows = 0;
  double reply_bytes = 0;
  double list_ids = 0;
  double drawn_logits = 0;
  double region_bytes = 0;
};

Demand DemandOf(const Decoded<LogitdSampleCall>& decoded, Form form);
Demand DemandOf(const Decoded<LogitdFilterCall>& decoded, Form form);
Demand DemandOf(const Decoded<LogitdTopKCall>& decoded, Form form);
Demand DemandOf(const Decoded<LogitdVerifyCall>& decoded, Form form);

// OUT_OF_RANGE, naming the limit that is passed.
absl::Status CheckDemand(const Demand& demand, const v1::Limits& limits);

}  // namespace logitd::wire
