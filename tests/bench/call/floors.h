// What it costs to move the logits with no sampling. Each is for a Worker of its own.
#pragma once

#include "tests/bench/call/measure.h"

namespace logitd::bench {

// The generated stub's unary call to a server with default settings, over loopback TCP.
Subjects StockGrpc();
// A stream of ByteBuffers, with one copy on the server.
Subjects RawGrpc();
Subjects PlainSocket();

// The transfer, a kernel that reads it, and a synchronization.
inline constexpr const char* kPinnedCopy = "pinned copy";
// A round trip to another process, which reads shared GPU memory.
inline constexpr const char* kOtherProcess = "cross-process read";
inline constexpr const char* kOtherProcessAfterKernel = "a kernel, then that read";
inline constexpr const char* kKernel = "logitd's kernel";

// Of those four names.
Subjects GpuFloors();

// Runs a tiny kernel in this process and waits for it, as a model's last layer would.
void RunKernel();

}  // namespace logitd::bench
