// Builds a reply in two steps: Bind gives a call its outputs, and once it has run, Complete writes
// the fields that are derived from them.
#pragma once

#include "kernels/api/call.h"
#include "logitd/v1/sampler.pb.h"
#include "proto/wire/decode.h"
#include "server/rpc/outputs.h"

namespace logitd::rpc {

void Bind(LogitdSampleCall& call, wire::Wanted wanted, Outputs& outputs, v1::SampleResponse& reply);
void Bind(LogitdFilterCall& call, wire::Wanted wanted, Outputs& outputs, v1::FilterResponse& reply);
void Bind(LogitdTopKCall& call, wire::Wanted wanted, Outputs& outputs, v1::TopKResponse& reply);
void Bind(LogitdVerifyCall& call, wire::Wanted wanted, Outputs& outputs, v1::VerifyResponse& reply);

// After Outputs::Deliver.
void Complete(const LogitdSampleCall& call, v1::SampleResponse& reply);
void Complete(const LogitdFilterCall& call, v1::FilterResponse& reply);
void Complete(const LogitdTopKCall& call, v1::TopKResponse& reply);
void Complete(const LogitdVerifyCall& call, v1::VerifyResponse& reply);

}  // namespace logitd::rpc
