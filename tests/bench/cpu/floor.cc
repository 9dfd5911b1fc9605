#include "tests/bench/cpu/floor.h"

#include <cstring>

namespace logitd::bench {

#ifdef __x86_64__
[[gnu::target_clones("avx512f", "avx2", "default")]]
#endif
uint64_t
ReadOnce(const std::byte* data, size_t bytes) {
  uint64_t folded = 0;
  for (size_t i = 0; i < bytes / sizeof(uint64_t); ++i) {
    uint64_t word = 0;
    std::memcpy(&word, data + i * sizeof(word), sizeof(word));
    folded |= word;
  }
  return folded;
}

}  // namespace logitd::bench
