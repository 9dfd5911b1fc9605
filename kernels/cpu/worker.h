#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/api/row_check.h"
#include "kernels/cpu/distribution.h"
#include "kernels/cpu/reporter.h"

namespace logitd::cpu {

// Serves one row or chain at a time, and owns the scratch memory for it. One for each thread.
class Worker {
 public:
  void Sample(const LogitdSampleCall& call, int64_t row);
  void Filter(const LogitdFilterCall& call, int64_t row);
  // `sequence` indexes call.lengths, and is -1 if the repeats leave the row out.
  void TopK(const LogitdTopKCall& call, int64_t row, int64_t sequence);
  // `first_draft` is the number of drafts in earlier chains.
  void Verify(const LogitdVerifyCall& call, int64_t chain, int64_t first_draft);

 private:
  struct Verdict {
    LogitdRowStatus status;
    int32_t token = -1;
    bool accepted = false;
  };

  LogitdRowStatus DrawTokens(const LogitdSampleCall& call, int64_t row);
  LogitdRowStatus WriteFiltered(const LogitdFilterCall& call, void* output);
  LogitdRowStatus SelectTop(const LogitdTopKCall& call, int64_t row, int64_t sequence);
  LogitdRowStatus EmitChain(const LogitdVerifyCall& call, int64_t chain, int64_t first_draft);
  // `draft` is -1 at the position after the last draft.
  Verdict Judge(const LogitdVerifyCall& call, const Position& at, int32_t draft);

  RowCheck check_;
  Distribution distribution_;
  Reporter reporter_;
  Row scores_;
  Scratch<int32_t> tokens_;
  Scratch<std::byte> list_;  // Filter's output for the slots of a list.
};

}  // namespace logitd::cpu
