// Runs calls whose arrays are in device memory, on the current device and the caller's stream.
//
// A launch neither allocates nor synchronizes, so it can be captured in a CUDA graph. The call must
// have passed Validate. `scratch` is ScratchBytes(call) bytes of device memory, aligned to 16 and
// with any contents, that nothing else uses until the call has run. Most calls need none.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "kernels/api/call.h"

namespace logitd::cuda {

size_t ScratchBytes(const LogitdSampleCall& call);
size_t ScratchBytes(const LogitdFilterCall& call);
size_t ScratchBytes(const LogitdTopKCall& call);
size_t ScratchBytes(const LogitdVerifyCall& call);

cudaError_t Launch(const LogitdSampleCall& call, void* scratch, cudaStream_t stream);
cudaError_t Launch(const LogitdFilterCall& call, void* scratch, cudaStream_t stream);
cudaError_t Launch(const LogitdTopKCall& call, void* scratch, cudaStream_t stream);
cudaError_t Launch(const LogitdVerifyCall& call, void* scratch, cudaStream_t stream);

// Whether the request's own temperature or top-k makes every row greedy.
bool IsAlwaysGreedy(const LogitdShaping& shaping);

}  // namespace logitd::cuda
