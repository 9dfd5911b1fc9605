// Replies as text.
#pragma once

#include <string>

#include "logitd/v1/sampler.pb.h"

namespace logitd::cli {

// Rewrites the `raw` tensors in a message as lists of numbers.
void SpellTensors(google::protobuf::Message& message);

// Protobuf's JSON on one line, after SpellTensors.
std::string Json(google::protobuf::Message& message);

std::string Table(const v1::SampleResponse& reply);
std::string Table(const v1::FilterResponse& reply);
std::string Table(const v1::TopKResponse& reply);
std::string Table(const v1::VerifyResponse& reply);
std::string Table(const v1::GetInfoResponse& reply);

}  // namespace logitd::cli
