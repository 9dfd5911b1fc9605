#pragma once

#include <cstdint>

#include "tests/cases/batch.h"
#include "tests/reference/distribution.h"
#include "tests/reference/verdict.h"

namespace logitd::reference {

// Checks the optional outputs of one row or chain, slot by slot.
class Details {
 public:
  Details(const cases::Batch& batch, const cases::Outputs& outputs, int64_t row, Verdict& verdict)
      : batch_(batch), out_(outputs), own_(batch.rows[row]), verdict_(verdict) {}

  // Also pins the cut of `d` down, where the kept set's size shows it.
  void KeptSet(int64_t slot, Distribution& d, int64_t token);
  void Logprobs(int64_t slot, int64_t logits_row, const Distribution& drawn, cases::Ids tokens);
  // For a slot without a token.
  void None(int64_t slot);

 private:
  template <typename T>
  void Padded(const char* name, const cases::Table<T>& table, int64_t slot, int64_t from, T pad);
  void NoKeptSet(int64_t slot);
  void LogprobPadding(int64_t slot, int64_t tokens, int64_t top, int64_t named, int64_t entropies);
  [[nodiscard]] Distribution Reported(int64_t logits_row, Distribution d) const;
  cases::Ids TopIds(int64_t slot, const Distribution& d);

  const cases::Batch& batch_;
  const cases::Outputs& out_;
  const cases::Parameters& own_;
  Verdict& verdict_;
};

}  // namespace logitd::reference
