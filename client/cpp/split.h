// Halves a request so that the halves give what the whole would.
#pragma once

#include <array>
#include <optional>

#include "absl/status/statusor.h"
#include "kernels/api/call.h"
#include "logitd/v1/sampler.pb.h"
#include "proto/wire/tensor.h"

namespace logitd::client {

// A request, and the logits that are not in it yet.
template <typename Request>
struct Piece {
  Request request;
  wire::TensorView logits;
  std::optional<wire::Elsewhere> region;  // The one that holds them.
};

template <typename Request>
using Halves = absl::StatusOr<std::array<Piece<Request>, 2>>;

// `call` is what wire::Decode makes of the piece. OUT_OF_RANGE if it is a single row or chain.
Halves<v1::SampleRequest> Halve(Piece<v1::SampleRequest>&& whole, const LogitdSampleCall& call);
Halves<v1::FilterRequest> Halve(Piece<v1::FilterRequest>&& whole, const LogitdFilterCall& call);
Halves<v1::TopKRequest> Halve(Piece<v1::TopKRequest>&& whole, const LogitdTopKCall& call);
Halves<v1::VerifyRequest> Halve(Piece<v1::VerifyRequest>&& whole, const LogitdVerifyCall& call);

}  // namespace logitd::client
