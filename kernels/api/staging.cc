#include "kernels/api/staging.h"

#include <algorithm>
#include <cstring>
#include <variant>

#include "kernels/api/array_walk.h"

namespace logitd {
namespace {

size_t PackedBytes(const Array& array, int64_t row_stride) {
  const int64_t rows = row_stride == 0 ? std::min<int64_t>(array.rows, 1) : array.rows;
  return rows * array.columns * array.element_bytes;
}

size_t Aligned(size_t bytes) {
  return (bytes + Staging::kAlignment - 1) / Staging::kAlignment * Staging::kAlignment;
}

size_t ExtentBytes(const Array& array, int64_t row_stride) {
  if (array.rows == 0) return 0;
  return ((array.rows - 1) * row_stride + array.columns) * array.element_bytes;
}

bool IsInputIn(const Chunk& region, const Array& array, const void* pointer) {
  return !array.is_output &&
         reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(region.data) <
             region.bytes;
}

}  // namespace

void Staging::Plan(const Call& call, const Chunk& region) {
  for (Block* block : {&inputs_, &outputs_}) {
    block->extents.clear();
    block->bytes = 0;
  }
  const auto add = [&](const Array& array, const void* pointer, int64_t row_stride) {
    if (IsInputIn(region, array, pointer)) return;
    Block& block = array.is_output ? outputs_ : inputs_;
    const size_t bytes = PackedBytes(array, row_stride);
    const size_t row_bytes = array.columns * array.element_bytes;
    block.extents.push_back({.origin = static_cast<std::byte*>(const_cast<void*>(pointer)),
                             .offset = block.bytes,
                             .bytes = bytes,
                             .run_bytes = row_stride == array.columns ? bytes : row_bytes,
                             .run_stride = static_cast<size_t>(row_stride) * array.element_bytes});
    block.bytes += Aligned(bytes);
  };
  std::visit([&](const auto& operation) { ForEachArray(operation, add); }, call);
}

Call Staging::Redirect(Call call, std::byte* inputs, std::byte* outputs, const Chunk& region) {
  const auto redirect = [&]<typename T>(const Array& array, T*& pointer, int64_t& row_stride) {
    if (IsInputIn(region, array, pointer)) return;
    std::byte*& next = array.is_output ? outputs : inputs;
    pointer = reinterpret_cast<T*>(next);
    next += Aligned(PackedBytes(array, row_stride));
    if (row_stride != 0) row_stride = array.columns;
  };
  std::visit([&](auto& operation) { ForEachArray(operation, redirect); }, call);
  return call;
}

void Staging::Block::ForEachRun(size_t begin, size_t end, auto copy) const {
  for (const Extent& extent : extents) {
    const size_t stop = std::min(end, extent.offset + extent.bytes);
    for (size_t at = std::max(begin, extent.offset); at < stop;) {
      const size_t run = (at - extent.offset) / extent.run_bytes;
      const size_t within = (at - extent.offset) % extent.run_bytes;
      const size_t size = std::min(stop - at, extent.run_bytes - within);
      copy(extent.origin + run * extent.run_stride + within, at, size);
      at += size;
    }
  }
}

void Staging::Pack(std::byte* inputs, size_t begin, size_t end) const {
  inputs_.ForEachRun(begin, end, [inputs](const std::byte* origin, size_t offset, size_t bytes) {
    std::memcpy(inputs + offset, origin, bytes);
  });
}

void Staging::Unpack(const std::byte* outputs, size_t begin, size_t end) const {
  outputs_.ForEachRun(begin, end, [outputs](std::byte* origin, size_t offset, size_t bytes) {
    std::memcpy(origin, outputs + offset, bytes);
  });
}

size_t InputBytesIn(const Chunk& region, const Call& call) {
  if (region.bytes == 0) return 0;
  size_t bytes = 0;
  const auto add = [&](const Array& array, const void* pointer, int64_t row_stride) {
    if (IsInputIn(region, array, pointer)) bytes += Aligned(ExtentBytes(array, row_stride));
  };
  std::visit([&](const auto& operation) { ForEachArray(operation, add); }, call);
  return bytes;
}

void CopyInputsIn(const Chunk& region, Call& call, std::byte* room,
                  const std::function<void(std::byte* to, const void* from, size_t bytes)>& copy) {
  if (region.bytes == 0) return;
  const auto move = [&]<typename T>(const Array& array, T*& pointer, int64_t row_stride) {
    if (!IsInputIn(region, array, pointer)) return;
    const size_t bytes = ExtentBytes(array, row_stride);
    if (bytes == 0) return;
    copy(room, pointer, bytes);
    pointer = reinterpret_cast<T*>(room);
    room += Aligned(bytes);
  };
  std::visit([&](auto& operation) { ForEachArray(operation, move); }, call);
}

}  // namespace logitd
