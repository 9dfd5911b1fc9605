#pragma once

#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

#include "logitd/v1/tensor.pb.h"
#include "proto/wire/demand.h"
#include "proto/wire/tensor.h"

namespace logitd::rpc {

// The memory that a call writes, and the fields of the reply that it is bound for. It is not
// touched before the call runs, so the replies of waiting calls take up addresses but no pages.
class Outputs {
 public:
  using Int32s = google::protobuf::RepeatedField<int32_t>;

  explicit Outputs(wire::Form form) : form_(form) {}

  void* Matrix(v1::Tensor* field, v1::DataType dtype, int64_t rows, int64_t columns);
  void* Vector(v1::Tensor* field, v1::DataType dtype, int64_t size);
  int32_t* List(Int32s* field, int64_t size);

  // Copies everything into its field.
  void Deliver() const;

 private:
  using Field = std::variant<v1::Tensor*, Int32s*>;
  struct Output {
    Field field;
    wire::TensorView view;
    std::unique_ptr<char[]> memory;
  };

  void* Add(Field field, wire::TensorView view);

  wire::Form form_;
  std::vector<Output> outputs_;
};

}  // namespace logitd::rpc
