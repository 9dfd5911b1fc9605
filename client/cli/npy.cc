#include "client/cli/npy.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "proto/wire/tensor.h"

namespace logitd::cli {
namespace {

struct Header {
  absl::string_view descr;
  bool fortran_order = false;
  std::vector<int64_t> shape;
};

struct ElementType {
  absl::string_view code;
  v1::DataType dtype;
  int bytes;
};

constexpr ElementType kTypes[] = {
    {"f2", v1::DATA_TYPE_F16, 2},  {"f4", v1::DATA_TYPE_F32, 4},  {"f8", v1::DATA_TYPE_F32, 8},
    {"i4", v1::DATA_TYPE_I32, 4},  {"u4", v1::DATA_TYPE_I32, 4},  {"i8", v1::DATA_TYPE_I64, 8},
    {"V2", v1::DATA_TYPE_BF16, 2}, {"u2", v1::DATA_TYPE_BF16, 2}, {"i2", v1::DATA_TYPE_BF16, 2},
};

template <typename... Parts>
absl::Status Fault(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// What follows `key` in the header, a Python dict.
absl::string_view After(absl::string_view header, absl::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == absl::string_view::npos) return {};
  return absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

// Leaves the array's data in `file`.
absl::StatusOr<Header> ConsumeHeader(absl::string_view& file) {
  if (!absl::ConsumePrefix(&file, kNpyMagic) || file.size() < 6) return Fault("not a .npy file");
  const int version = static_cast<uint8_t>(file[0]);
  if (version < 1 || version > 3) return Fault(".npy version ", version, " is not 1, 2 or 3");
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, file.data() + 2, length_bytes);
  file.remove_prefix(2 + length_bytes);
  if (length > file.size()) return Fault("the .npy header is cut short");
  const absl::string_view text = file.substr(0, length);
  file.remove_prefix(length);

  const absl::string_view descr = After(text, "descr");
  const absl::string_view order = After(text, "fortran_order");
  const absl::string_view shape = After(text, "shape");
  if (absl::StartsWith(descr, "[")) return Fault("the array holds records, not plain numbers");
  Header header{.fortran_order = absl::StartsWith(order, "True")};
  if (descr.empty() || !(header.fortran_order || absl::StartsWith(order, "False")) ||
      !absl::StartsWith(shape, "(") || !absl::StrContains(shape, ')')) {
    return Fault("the .npy header lacks descr, fortran_order or shape");
  }
  header.descr = descr.substr(1, descr.find(descr[0], 1) - 1);
  for (const absl::string_view size :
       absl::StrSplit(shape.substr(1, shape.find(')') - 1), ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(size, &header.shape.emplace_back()) || header.shape.back() < 0) {
      return Fault("the .npy header's shape is not whole numbers");
    }
  }
  return header;
}

absl::StatusOr<ElementType> TypeOf(absl::string_view descr, bool is_bf16) {
  const absl::string_view code = descr.substr(std::min<size_t>(1, descr.size()));
  const auto* type = std::ranges::find(kTypes, code, &ElementType::code);
  if (type == std::end(kTypes)) {
    return Fault("dtype '", absl::CHexEscape(descr.substr(0, 20)),
                 "' is not float16, float32, float64, int32 or int64");
  }
  if (is_bf16 != (type->dtype == v1::DATA_TYPE_BF16)) {
    return Fault("the file's dtype is '", absl::CHexEscape(descr),
                 "': ", is_bf16 ? "drop --dtype" : "if these are bfloat16 bits, pass --dtype=bf16");
  }
  return *type;
}

// The rows of the array. A model's [batch, 1, vocabulary] or [1, steps, vocabulary] has just one
// axis that could count them.
absl::StatusOr<int64_t> CountRows(const std::vector<int64_t>& shape) {
  if (shape.empty()) return Fault("the array is a single number, not a row");
  int64_t rows = 1;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (std::exchange(rows, shape[axis]) != 1) {
      return Fault("shape (", absl::StrJoin(shape, ", "),
                   ") is not rows x columns: save one step, such as logits[:, -1]");
    }
  }
  return rows;
}

std::string Transposed(absl::string_view data, int64_t rows, int64_t columns, int bytes) {
  std::string out(data.size(), '\0');
  for (int64_t i = 0; i < rows * columns; ++i) {
    std::memcpy(&out[(i % rows * columns + i / rows) * bytes], &data[i * bytes], bytes);
  }
  return out;
}

}  // namespace

std::string RoundToF32(absl::string_view doubles) {
  std::string floats(doubles.size() / sizeof(double) * sizeof(float), '\0');
  for (size_t i = 0; i < doubles.size() / sizeof(double); ++i) {
    double wide = 0;
    std::memcpy(&wide, &doubles[i * sizeof wide], sizeof wide);
    const auto narrow = static_cast<float>(wide);
    std::memcpy(&floats[i * sizeof narrow], &narrow, sizeof narrow);
  }
  return floats;
}

absl::StatusOr<v1::Tensor> ParseNpy(absl::string_view file, bool is_bf16) {
  const absl::StatusOr<Header> header = ConsumeHeader(file);
  if (!header.ok()) return header.status();
  const absl::StatusOr<ElementType> type = TypeOf(header->descr, is_bf16);
  if (!type.ok()) return type.status();
  const absl::StatusOr<int64_t> rows = CountRows(header->shape);
  if (!rows.ok()) return rows.status();
  const int64_t columns = header->shape.back();
  const double needed = static_cast<double>(*rows) * static_cast<double>(columns) * type->bytes;
  if (needed != static_cast<double>(file.size())) {
    return Fault("shape (", absl::StrJoin(header->shape, ", "), ") does not match the ",
                 file.size(), " bytes of data: the file ",
                 needed > file.size() ? "is cut short" : "holds more than one array");
  }

  std::string data =
      header->fortran_order ? Transposed(file, *rows, columns, type->bytes) : std::string(file);
  if (header->descr.front() == '>') {
    for (auto element = data.begin(); element != data.end(); element += type->bytes) {
      std::reverse(element, element + type->bytes);
    }
  }
  v1::Tensor tensor;
  tensor.set_dtype(type->dtype);
  if (header->shape.size() > 1) tensor.add_shape(*rows);
  tensor.add_shape(columns);
  tensor.set_raw(type->code == "f8" ? RoundToF32(data) : std::move(data));
  return tensor;
}

std::string FormatNpy(const v1::Tensor& tensor) {
  wire::TensorView view = *wire::View(tensor, "");
  v1::Tensor widened;
  if (view.dtype == v1::DATA_TYPE_BF16) {
    widened = wire::Spell(view);
    view = *wire::View(widened, "");
  }
  std::string header = absl::StrCat(
      "{'descr': '<", std::ranges::find(kTypes, view.dtype, &ElementType::dtype)->code,
      "', 'fortran_order': False, 'shape': (", absl::StrJoin(tensor.shape(), ", "), ",)}");
  // The data starts at byte 128, since the format wants a multiple of 64.
  constexpr char kVersionAndLength[] = {1, 0, 118, 0};
  header.resize(117, ' ');
  return absl::StrCat(kNpyMagic, absl::string_view(kVersionAndLength, 4), header, "\n",
                      absl::string_view(view.data, view.PackedBytes()));
}

}  // namespace logitd::cli
