// Lays a Batch out as a call, in host or device memory, and reads its outputs back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/api/backend.h"
#include "tests/cases/batch.h"

namespace logitd::cases {

// Outputs start as this byte, so that an element left unwritten cannot pass for a result.
inline constexpr int kPoison = 0xA5;

// Owns the arrays of calls. This one is host memory, each array an allocation of its exact size.
class Arena {
 public:
  virtual ~Arena() = default;

  // Poisoned, and aligned to 16.
  virtual std::byte* Allocate(size_t bytes);
  virtual void CopyIn(void* to, const void* from, size_t bytes);
  virtual void CopyOut(void* to, const void* from, size_t bytes);
  [[nodiscard]] virtual bool OnDevice() const { return false; }

 private:
  std::vector<std::unique_ptr<std::byte[]>> blocks_;
};

// The call may point into the batch's matrices.
Call Pack(const Batch& batch, Arena& arena);

// The outputs of a call's first `rows` rows or chains; by default, of all.
Outputs Unpack(const Call& call, Arena& arena, int64_t rows = LOGITD_MAX_ROWS);

}  // namespace logitd::cases
