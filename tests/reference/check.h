#pragma once

#include <string>

#include "tests/cases/batch.h"

namespace logitd::reference {

// The first thing in `outputs` that the contract rules out for `batch`, or "" if all is right.
std::string Violation(const cases::Batch& batch, const cases::Outputs& outputs);

}  // namespace logitd::reference
