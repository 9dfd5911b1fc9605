// logitd's C interface: the four operations in process, on the CPU or on a CUDA stream.
//
//   LogitdSampleCall call;
//   logitd_sample_init(&call);
//   call.logits = (LogitdMatrix){logits, rows, columns, columns, LOGITD_F32};
//   call.shaping.top_p.value = 0.9f;
//   call.seeding.seed.value = seed;
//   call.seeding.offset.value = step;
//   call.tokens.data = tokens;
//   call.statuses = statuses;
//   if (logitd_sample(cpu, &call) != LOGITD_OK) puts(logitd_last_error());
//
// A seed and an offset fix the noise, so pass the decoding step as the offset. A row's own fault is
// not an error of the call: check `statuses`. Every function may be called from any thread.
#ifndef LOGITD_KERNELS_ABI_LOGITD_H_
#define LOGITD_KERNELS_ABI_LOGITD_H_

#include <stddef.h>

#include "kernels/api/call.h"

#ifdef __cplusplus
extern "C" {
#endif

// The numbers are gRPC's.
typedef enum LogitdCode {
  LOGITD_OK = 0,
  LOGITD_UNKNOWN = 2,  // CUDA refused a launch.
  LOGITD_INVALID_ARGUMENT = 3,
  LOGITD_RESOURCE_EXHAUSTED = 8,
  LOGITD_FAILED_PRECONDITION = 9,  // No usable GPU, or a build without CUDA.
} LogitdCode;

const char* logitd_version(void);

// Why this thread's last failed call failed. The text lasts until its next failure or explanation.
const char* logitd_last_error(void);

// Set every field to its default. Zeroed memory is not that: its temperature and top_p are 0.
void logitd_sample_init(LogitdSampleCall* call);
void logitd_filter_init(LogitdFilterCall* call);
void logitd_top_k_init(LogitdTopKCall* call);
void logitd_verify_init(LogitdVerifyCall* call);

// On the CPU, with arrays in host memory.

// Threads and scratch memory. `threads` counts the caller's; 0 means one for each usable core.
typedef struct LogitdCpu LogitdCpu;
LogitdCode logitd_cpu_create(int threads, LogitdCpu** cpu);
void logitd_cpu_destroy(LogitdCpu* cpu);

LogitdCode logitd_sample(LogitdCpu* cpu, const LogitdSampleCall* call);
LogitdCode logitd_filter(LogitdCpu* cpu, const LogitdFilterCall* call);
LogitdCode logitd_top_k(LogitdCpu* cpu, const LogitdTopKCall* call);
LogitdCode logitd_verify(LogitdCpu* cpu, const LogitdVerifyCall* call);

// Name the value that made a row or chain LOGITD_ROW_INVALID. The text lasts as an error's does.
const char* logitd_sample_explain(const LogitdSampleCall* call, int64_t row);
const char* logitd_filter_explain(const LogitdFilterCall* call, int64_t row);
const char* logitd_top_k_explain(const LogitdTopKCall* call, int64_t row);
const char* logitd_verify_explain(const LogitdVerifyCall* call, int64_t chain);

// On the current CUDA device, with arrays in device memory.

// The device memory that a launch needs for itself; often none.
LogitdCode logitd_sample_scratch(const LogitdSampleCall* call, size_t* bytes);
LogitdCode logitd_filter_scratch(const LogitdFilterCall* call, size_t* bytes);
LogitdCode logitd_top_k_scratch(const LogitdTopKCall* call, size_t* bytes);
LogitdCode logitd_verify_scratch(const LogitdVerifyCall* call, size_t* bytes);

// Queue the call on a cudaStream_t, without allocating or synchronizing. To capture a draw in a
// CUDA graph, put its seed or offset in device memory.
LogitdCode logitd_sample_launch(const LogitdSampleCall* call, void* scratch, size_t scratch_bytes,
                                void* stream);
LogitdCode logitd_filter_launch(const LogitdFilterCall* call, void* scratch, size_t scratch_bytes,
                                void* stream);
LogitdCode logitd_top_k_launch(const LogitdTopKCall* call, void* scratch, size_t scratch_bytes,
                               void* stream);
LogitdCode logitd_verify_launch(const LogitdVerifyCall* call, void* scratch, size_t scratch_bytes,
                                void* stream);

#ifdef __cplusplus
}
#endif

#endif  // LOGITD_KERNELS_ABI_LOGITD_H_
