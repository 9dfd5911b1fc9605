// Whole calls through the C++ client. tests/python/bench_paths.py takes the same names.
#pragma once

#include <string>

#include "tests/bench/call/measure.h"

namespace logitd::bench {

// A subject's name is one of cli::kTransports, and then any of these, each after ", ":
//   after a kernel   the caller runs one before each call
//   masks            a mask for each row, in the logits' buffer
//   masks sent       the same, outside the buffer
//   history          a repetition penalty, and 512 output tokens for each row
//   logprobs         the top 5
Subjects Paths(const std::string& address, int connections);

}  // namespace logitd::bench
