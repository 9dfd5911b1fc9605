// The copy-free parser reads any bytes, cut into any slices, as protobuf's parser does.
#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "tests/server/support/parse_check.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace logitd;  // NOLINT(google-build-using-namespace)
  if (size == 0) return 0;
  const size_t slice_bytes = 1 + data[0];
  const absl::string_view bytes(reinterpret_cast<const char*>(data + 1), size - 1);
  if (testing::CompareParsers<v1::StreamRequest>(bytes, slice_bytes) == testing::Parsed::kDiffers ||
      testing::CompareParsers<v1::SampleRequest>(bytes, slice_bytes) == testing::Parsed::kDiffers) {
    std::abort();
  }
  return 0;
}
