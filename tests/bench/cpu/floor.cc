#include "tests/bench/cpu/floor.h"

#include <cstring>

#ifdef __x86_64__
#define WIDEST_VECTORS [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define WIDEST_VECTORS
#endif

namespace logitd::bench {
namespace {

// Keeps the compiler from calling memset or memcpy instead.
constexpr uint64_t kPattern = 0x0123456789ABCDEF;

}  // namespace

WIDEST_VECTORS uint64_t ReadOnce(const std::byte* data, size_t bytes) {
  uint64_t folded = 0;
  for (size_t i = 0; i < bytes / sizeof(uint64_t); ++i) {
    uint64_t word = 0;
    std::memcpy(&word, data + i * sizeof(word), sizeof(word));
    folded |= word;
  }
  return folded;
}

uint64_t ReadAt(const std::byte* data, std::span<const uint32_t> offsets) {
  uint64_t folded = 0;
  for (const uint32_t offset : offsets) folded |= static_cast<uint8_t>(data[offset]);
  return folded;
}

WIDEST_VECTORS void WriteOnce(std::byte* output, size_t bytes) {
  for (size_t i = 0; i < bytes / sizeof(uint64_t); ++i) {
    std::memcpy(output + i * sizeof(kPattern), &kPattern, sizeof(kPattern));
  }
}

WIDEST_VECTORS void CopyOnce(const std::byte* data, std::byte* output, size_t bytes) {
  for (size_t i = 0; i < bytes / sizeof(uint64_t); ++i) {
    uint64_t word = 0;
    std::memcpy(&word, data + i * sizeof(word), sizeof(word));
    word ^= kPattern;
    std::memcpy(output + i * sizeof(word), &word, sizeof(word));
  }
}

}  // namespace logitd::bench
