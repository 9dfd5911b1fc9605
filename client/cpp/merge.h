// Joins the replies to a request's pieces into the reply that the whole would have had.
#pragma once

#include <vector>

#include "logitd/v1/sampler.pb.h"

namespace logitd::client {

v1::SampleResponse Merge(const std::vector<v1::SampleResponse>& parts);
v1::FilterResponse Merge(const std::vector<v1::FilterResponse>& parts);
v1::TopKResponse Merge(const std::vector<v1::TopKResponse>& parts, int32_t fill, bool lowest_first);
v1::VerifyResponse Merge(const std::vector<v1::VerifyResponse>& parts);

}  // namespace logitd::client
