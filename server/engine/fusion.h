// Joins small Sample calls into one launch. Each row gets what it would have got alone.
#pragma once

#include <cstddef>
#include <deque>
#include <span>
#include <vector>

#include "kernels/api/backend.h"

namespace logitd::engine {

// Whether both calls can be part of one. It is transitive.
bool CanFuse(const Call& a, const Call& b);

// Owns the arrays of one fused call at a time, and reuses them.
class Fusion {
 public:
  using Parts = std::span<const LogitdSampleCall* const>;

  // The result has no logits: they are those of the parts, end to end.
  LogitdSampleCall Fuse(Parts parts);

  // Copies the outputs of the fused call into those of its parts.
  static void Scatter(const LogitdSampleCall& fused, Parts parts);

 private:
  template <typename T>
  T* Allocate(size_t count);
  template <typename T>
  T* ByRow(auto value);
  void FuseParameter(auto field, LogitdSampleCall& fused);
  void FuseLists(auto field, LogitdSampleCall& fused);
  LogitdSeeding FuseSeeding();
  LogitdBitmask FuseMasks(int64_t vocabulary);

  Parts parts_;
  int64_t rows_ = 0;
  std::deque<std::vector<std::byte>> arrays_;
  size_t used_ = 0;
};

}  // namespace logitd::engine
