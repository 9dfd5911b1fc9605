#pragma once

#include <cstddef>
#include <vector>

#include "kernels/cpu/loops.h"

namespace logitd::cpu {

// An array that only grows, and has the slack that the loops need. New elements are zero.
template <typename T>
class Scratch {
 public:
  T* Reserve(size_t size) {
    if (elements_.size() < size + kSlack) elements_.resize(size + kSlack);
    return data();
  }

  [[nodiscard]] T* data() { return elements_.data(); }
  [[nodiscard]] const T* data() const { return elements_.data(); }
  T& operator[](size_t i) { return elements_[i]; }
  const T& operator[](size_t i) const { return elements_[i]; }

 private:
  std::vector<T> elements_;
};

}  // namespace logitd::cpu
