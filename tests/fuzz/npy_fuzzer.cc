// Any bytes give an error or a tensor, and a tensor that is saved again reads back the same.
#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "client/cli/npy.h"
#include "proto/wire/tensor.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace logitd;  // NOLINT(google-build-using-namespace)
  const absl::string_view file(reinterpret_cast<const char*>(data), size);
  for (const bool is_bf16 : {false, true}) {
    const auto tensor = cli::ParseNpy(file, is_bf16);
    if (!tensor.ok() || !wire::View(*tensor, "").ok()) continue;
    if (is_bf16 || tensor->dtype() == v1::DATA_TYPE_I64) continue;  // Never saved as such.
    const auto again = cli::ParseNpy(cli::FormatNpy(*tensor));
    if (!again.ok() || again->SerializeAsString() != tensor->SerializeAsString()) std::abort();
  }
  return 0;
}
