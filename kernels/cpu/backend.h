#pragma once

#include <memory>

#include "kernels/api/backend.h"

namespace logitd::cpu {

// Spreads the rows of a call over up to `threads` threads; 0 means one for each usable core.
std::unique_ptr<Backend> NewBackend(int threads = 0);

}  // namespace logitd::cpu
