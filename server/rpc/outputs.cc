#include "server/rpc/outputs.h"

#include <utility>

namespace logitd::rpc {

void* Outputs::Add(Field field, wire::TensorView view) {
  auto memory = std::make_unique_for_overwrite<char[]>(view.PackedBytes());
  view.data = memory.get();
  view.row_stride = view.columns;
  outputs_.push_back({.field = field, .view = view, .memory = std::move(memory)});
  return outputs_.back().memory.get();
}

void* Outputs::Matrix(v1::Tensor* field, v1::DataType dtype, int64_t rows, int64_t columns) {
  return Add(field, {.dtype = dtype, .rows = rows, .columns = columns, .is_matrix = true});
}

void* Outputs::Vector(v1::Tensor* field, v1::DataType dtype, int64_t size) {
  return Add(field, {.dtype = dtype, .rows = 1, .columns = size});
}

int32_t* Outputs::List(Int32s* field, int64_t size) {
  return static_cast<int32_t*>(
      Add(field, {.dtype = v1::DATA_TYPE_I32, .rows = 1, .columns = size}));
}

void Outputs::Deliver() const {
  for (const auto& [field, view, memory] : outputs_) {
    if (v1::Tensor* const* tensor = std::get_if<v1::Tensor*>(&field)) {
      **tensor = form_ == wire::Form::kRaw ? wire::Pack(view) : wire::Spell(view);
    } else {
      const auto* values = reinterpret_cast<const int32_t*>(view.data);
      std::get<Int32s*>(field)->Add(values, values + view.columns);
    }
  }
}

}  // namespace logitd::rpc
