// NumPy's .npy format, versions 1 to 3.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "logitd/v1/tensor.pb.h"

namespace logitd::cli {

inline constexpr absl::string_view kNpyMagic = "\x93NUMPY";

// A vector or a row-major, little-endian matrix; f64 is rounded to f32, and u32 read as i32.
// NumPy has no name for bf16 and saves it as "two bytes", so such a file needs `is_bf16`.
absl::StatusOr<v1::Tensor> ParseNpy(absl::string_view file, bool is_bf16 = false);

// Of a `raw` F32, F16, BF16 or I32 tensor without gaps. BF16 is widened to f32.
std::string FormatNpy(const v1::Tensor& tensor);

// Little-endian f64 elements as f32 ones.
std::string RoundToF32(absl::string_view doubles);

}  // namespace logitd::cli
