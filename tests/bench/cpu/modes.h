#pragma once

#include <optional>
#include <string_view>

#include "tests/cases/batch.h"

namespace logitd::bench {

// The batch that a mode of the benchmark makes of these logits; nothing for an unknown mode.
std::optional<cases::Batch> BatchFor(std::string_view mode, const cases::Matrix& logits);

}  // namespace logitd::bench
