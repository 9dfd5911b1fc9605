#pragma once

#include <cstddef>
#include <cstdint>

namespace logitd::bench {

// Reads the bytes as fast as this CPU's widest vectors allow, and returns something of them.
uint64_t ReadOnce(const std::byte* data, size_t bytes);

}  // namespace logitd::bench
