#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tests/bench/inputs/pool.h"
#include "tests/cases/batch.h"

namespace logitd::bench {

struct Mode {
  enum class Extra { kNone, kMixed, kHistory, kBias, kMask, kUnsorted, kDraftProbs };

  std::string name;
  cases::Operation operation = cases::Operation::kSample;
  cases::Parameters parameters;
  Extra extra = Extra::kNone;
};

const std::vector<Mode>& Modes();

// The pool's rows over and over, on the host or on the device.
struct Inputs {
  cases::Matrix logits;
  cases::Matrix draft_probs;
};

// A batch is the beginning of any longer one from the same row, so that a part can be checked.
// For Verify, both numbers are multiples of kChainRows.
cases::Batch MakeBatch(const Mode& mode, const Pool& pool, const Inputs& inputs, int64_t first_row,
                       int64_t rows);

}  // namespace logitd::bench
