// Turns a request into a call of the kernels, without its outputs.
//
// The logits come apart from the message, since they need not have travelled in it. A call points
// into the request, which must stay where it is. Its widths are those of the widest valid wish, so
// that a row with an absurd one fails alone.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "kernels/api/call.h"
#include "logitd/v1/sampler.pb.h"
#include "proto/wire/fields.h"
#include "proto/wire/tensor.h"

namespace logitd::wire {

// Which optional outputs any row asks for.
struct Wanted {
  bool logprobs = false;
  bool entropy = false;
  bool kept = false;
  bool values = false;    // Of TopK.
  bool in_place = false;  // Of Filter.
};

template <typename Call>
struct Decoded {
  Call call;
  Wanted wanted;
  int64_t longest_list = 0;
  int64_t region_bytes = 0;  // Of masks and draft_probs.
  Arrays arrays;
};

// `region` is the shared memory of the connection that the request is for.
absl::StatusOr<Decoded<LogitdSampleCall>> Decode(const v1::SampleRequest& request,
                                                 const TensorView& logits,
                                                 std::optional<Elsewhere> region = {});
absl::StatusOr<Decoded<LogitdFilterCall>> Decode(const v1::FilterRequest& request,
                                                 const TensorView& logits,
                                                 std::optional<Elsewhere> region = {});
absl::StatusOr<Decoded<LogitdTopKCall>> Decode(const v1::TopKRequest& request,
                                               const TensorView& scores,
                                               std::optional<Elsewhere> region = {});
absl::StatusOr<Decoded<LogitdVerifyCall>> Decode(const v1::VerifyRequest& request,
                                                 const TensorView& logits,
                                                 std::optional<Elsewhere> region = {});

// The field that holds a request's logits.
template <typename Request>
v1::Tensor& LogitsOf(Request& request) {
  return *request.mutable_logits();
}
inline v1::Tensor& LogitsOf(v1::TopKRequest& request) { return *request.mutable_scores(); }

template <typename Request>
void ClearLogits(Request& request) {
  request.clear_logits();
}
inline void ClearLogits(v1::TopKRequest& request) { request.clear_scores(); }

template <typename Request>
inline constexpr const char* kLogitsField = "logits";
template <>
inline constexpr const char* kLogitsField<v1::TopKRequest> = "scores";

// Gives the request a seed from the system's entropy, unless it has one.
void FixSeed(v1::Seeding& seeding);

}  // namespace logitd::wire
