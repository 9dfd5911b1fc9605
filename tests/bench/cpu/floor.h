#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace logitd::bench {

// Reads the bytes as fast as this CPU's widest vectors allow, and returns something of them.
uint64_t ReadOnce(const std::byte* data, size_t bytes);

// Reads just the byte at each offset.
uint64_t ReadAt(const std::byte* data, std::span<const uint32_t> offsets);

// The same as ReadOnce for a write, and for a read with a write. On some CPUs memset and memcpy
// are faster.
void WriteOnce(std::byte* output, size_t bytes);
void CopyOnce(const std::byte* data, std::byte* output, size_t bytes);

}  // namespace logitd::bench
