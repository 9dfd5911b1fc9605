// Reads the files that logitctl is given. A path of "-" is standard input.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "logitd/v1/tensor.pb.h"

namespace logitd::cli {

// What a file without a header cannot say about itself.
struct RawFormat {
  std::string dtype;  // f16, bf16, f32 or f64.
  int64_t columns = 0;
};

// A .npy or raw file goes into `logits`, a field of `request`; a JSON file is the whole request.
absl::Status ReadRequest(const std::string& path, const RawFormat& format,
                         google::protobuf::Message& request, v1::Tensor& logits);

absl::StatusOr<v1::Tensor> ReadNpy(const std::string& path);

}  // namespace logitd::cli
