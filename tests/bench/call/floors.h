// What it costs to move the logits with no sampling. Call each in a process of its own.
#pragma once

#include "tests/bench/call/measure.h"

namespace logitd::bench {

// The generated stub's unary call to a server with default settings, over loopback TCP.
Times StockGrpc();
// A stream of ByteBuffers, with one copy on the server.
Times RawGrpc();
Times PlainSocket();

// All zero without a GPU.
struct GpuFloors {
  Times pinned_copy;    // The transfer, a kernel that reads it, and a synchronization.
  Times other_process;  // A round trip to another process, which reads shared GPU memory.
  Times other_process_after_kernel;
  Times kernel;  // logitd's alone.
};

GpuFloors MeasureGpu();

// Runs a tiny kernel in this process and waits for it, as a model's last layer would.
void RunKernel();

}  // namespace logitd::bench
