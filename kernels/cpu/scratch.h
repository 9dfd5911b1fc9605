#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "kernels/cpu/loops.h"

namespace logitd::cpu {

// An array that only grows, starts a cache line, and has the slack that the loops need. Growing
// may drop its contents for zeros.
template <typename T>
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  T* Reserve(size_t size) {
    if (size >= too_large_) Grow(size);
    return data_;
  }

  [[nodiscard]] T* data() { return data_; }
  [[nodiscard]] const T* data() const { return data_; }
  T& operator[](size_t i) { return data_[i]; }
  const T& operator[](size_t i) const { return data_[i]; }

 private:
  static constexpr size_t kLineBytes = 64;

  [[gnu::cold, gnu::noinline]] void Grow(size_t size) {
    size = std::max(size, too_large_ + too_large_ / 2);
    elements_ = std::vector<T>(size + kSlack + kLineBytes / sizeof(T));
    void* start = static_cast<void*>(elements_.data());
    size_t space = kLineBytes + sizeof(T);
    data_ = static_cast<T*>(std::align(kLineBytes, sizeof(T), start, space));
    too_large_ = size + 1;
  }

  T* data_ = nullptr;
  size_t too_large_ = 0;
  std::vector<T> elements_;
};

}  // namespace logitd::cpu
