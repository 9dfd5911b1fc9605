#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "kernels/api/backend.h"

namespace logitd {

// Moves a call's arrays to and from two blocks of bytes, one of inputs and one of outputs, so that
// a device needs one copy each way. Strided rows lose their gaps.
class Staging {
 public:
  static constexpr size_t kAlignment = 128;  // Of each array within its block.

  // Lays out a call that has passed Validate. Its arrays must outlive Pack and Unpack. Inputs
  // that lie in `region` are left out.
  void Plan(const Call& call, const Chunk& region = {});

  [[nodiscard]] size_t input_bytes() const { return inputs_.bytes; }
  [[nodiscard]] size_t output_bytes() const { return outputs_.bytes; }

  // The planned call, with its arrays in blocks at these addresses.
  [[nodiscard]] static Call Redirect(Call call, std::byte* inputs, std::byte* outputs,
                                     const Chunk& region = {});

  // Each moves the bytes [begin, end) of its block, so that pieces can overlap with transfers.
  void Pack(std::byte* inputs, size_t begin, size_t end) const;
  void Unpack(const std::byte* outputs, size_t begin, size_t end) const;

 private:
  struct Extent {
    std::byte* origin;
    size_t offset;
    size_t bytes;
    size_t run_bytes;  // Contiguous at the origin.
    size_t run_stride;
  };

  struct Block {
    // Calls copy(origin, offset, bytes) for each contiguous piece.
    void ForEachRun(size_t begin, size_t end, auto copy) const;

    std::vector<Extent> extents;
    size_t bytes = 0;
  };

  Block inputs_;
  Block outputs_;
};

// The room for a copy of the inputs that lie in `region`: a multiple of Staging::kAlignment.
size_t InputBytesIn(const Chunk& region, const Call& call);

// Has `copy` put those inputs, gaps and all, into that room, and points the call at them.
void CopyInputsIn(const Chunk& region, Call& call, std::byte* room,
                  const std::function<void(std::byte* to, const void* from, size_t bytes)>& copy);

}  // namespace logitd
