// Batches drawn from the whole contract. Each first picks the features that it uses at all, since
// back ends take shorter paths when a whole call lacks one; its rows then mix those.
#pragma once

#include <cstdint>

#include "tests/cases/batch.h"
#include "tests/cases/rows.h"

namespace logitd::cases {

// Random parameters for the given logits, a few of them invalid. The logits are not changed.
Batch RandomBatch(Operation operation, const Matrix& logits, uint64_t seed);

// With random logits too, whose padding holds what would win or fail the row if it counted.
Batch RandomBatch(Operation operation, int64_t rows, int64_t columns, uint64_t seed);

// One row under each filter and order. Shortcuts depend on both, so no pair is left to chance.
Batch EveryFilter(RowKind kind, int64_t columns);

// From 1 to `limit`, often next to a power of two.
int64_t RandomWidth(int64_t limit, uint64_t seed);

}  // namespace logitd::cases
