#include "client/cli/input.h"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/cli/npy.h"
#include "google/protobuf/struct.pb.h"
#include "google/protobuf/util/json_util.h"
#include "proto/wire/tensor.h"

namespace logitd::cli {
namespace {

absl::Status About(const std::string& path, absl::string_view fault) {
  return absl::InvalidArgumentError(absl::StrCat(path, ": ", fault));
}

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  std::FILE* file = path == "-" ? stdin : std::fopen(path.c_str(), "rb");
  if (file == nullptr) return About(path, std::strerror(errno));
  std::string bytes;
  char buffer[1 << 16];
  while (const size_t size = std::fread(buffer, 1, sizeof buffer, file)) bytes.append(buffer, size);
  const int error = std::ferror(file) != 0 ? errno : 0;
  if (file != stdin) std::fclose(file);
  if (error != 0) return About(path, std::strerror(error));
  if (bytes.empty()) return About(path, "the file is empty");
  return bytes;
}

absl::StatusOr<v1::Tensor> ParseRaw(std::string bytes, const RawFormat& format) {
  const std::map<std::string, v1::DataType> types = {{"f16", v1::DATA_TYPE_F16},
                                                     {"bf16", v1::DATA_TYPE_BF16},
                                                     {"f32", v1::DATA_TYPE_F32},
                                                     {"f64", v1::DATA_TYPE_F32}};
  const auto type = types.find(format.dtype);
  if (type == types.end() || format.columns < 1) {
    return absl::InvalidArgumentError(
        "a raw file needs --dtype (f16, bf16, f32 or f64) and --columns");
  }
  const bool is_f64 = format.dtype == "f64";
  const int64_t element_bytes = is_f64 ? 8 : wire::ElementBytes(type->second);
  const auto size = static_cast<int64_t>(bytes.size());
  if (size % element_bytes != 0 || size / element_bytes % format.columns != 0) {
    return absl::InvalidArgumentError(absl::StrCat(size, " bytes are not whole rows of ",
                                                   format.columns, " ", format.dtype, " values"));
  }
  v1::Tensor tensor;
  tensor.set_dtype(type->second);
  tensor.add_shape(size / element_bytes / format.columns);
  tensor.add_shape(format.columns);
  tensor.set_raw(is_f64 ? RoundToF32(bytes) : std::move(bytes));
  return tensor;
}

absl::StatusOr<v1::Tensor> ParseArray(std::string bytes, const RawFormat& format) {
  if (!absl::StartsWith(bytes, kNpyMagic)) return ParseRaw(std::move(bytes), format);
  if (format.columns != 0 || !(format.dtype.empty() || format.dtype == "bf16")) {
    return absl::InvalidArgumentError("a .npy file states its own --dtype and --columns");
  }
  return ParseNpy(bytes, format.dtype == "bf16");
}

// Protobuf's parser may skip a null in a list and flatten a list of lists, and either would
// renumber the tokens.
bool HasOnlyPlainLists(const google::protobuf::Value& value) {
  for (const auto& item : value.list_value().values()) {
    if (item.has_null_value() || item.has_list_value()) return false;
  }
  for (const auto& field : value.struct_value().fields()) {
    if (!HasOnlyPlainLists(field.second)) return false;
  }
  return true;
}

absl::Status ParseJson(const std::string& json, google::protobuf::Message& request) {
  using google::protobuf::util::JsonStringToMessage;
  google::protobuf::Value tree;
  if (const auto parsed = JsonStringToMessage(json, &tree); !parsed.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat(R"(not JSON, in which "NaN" and "-Infinity" need quotes: )",
                     std::string(parsed.message())));
  }
  if (!HasOnlyPlainLists(tree)) {
    return absl::InvalidArgumentError(
        R"(a list holds null or a list: write "-Infinity" for -inf, and rows end to end with a shape)");
  }
  if (const auto parsed = JsonStringToMessage(json, &request); !parsed.ok()) {
    return absl::InvalidArgumentError(absl::StrCat("not a ", request.GetDescriptor()->name(), ": ",
                                                   std::string(parsed.message())));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadRequest(const std::string& path, const RawFormat& format,
                         google::protobuf::Message& request, v1::Tensor& logits) {
  absl::StatusOr<std::string> bytes = ReadFile(path);
  if (!bytes.ok()) return bytes.status();
  if (absl::StartsWith(*bytes, "PK\3\4")) {
    return About(path, "this is an archive (.npz or .pt); save one array with numpy.save");
  }
  if (absl::StartsWith(*bytes, kNpyMagic) || !format.dtype.empty() || format.columns != 0) {
    absl::StatusOr<v1::Tensor> tensor = ParseArray(*std::move(bytes), format);
    if (!tensor.ok()) return About(path, tensor.status().message());
    logits = *std::move(tensor);
    return absl::OkStatus();
  }
  const std::string json(
      absl::StripLeadingAsciiWhitespace(absl::StripPrefix(*bytes, "\xEF\xBB\xBF")));
  if (!absl::StartsWith(json, "{")) {
    return About(path,
                 "neither a .npy file nor a JSON request in UTF-8; a raw file needs --dtype and "
                 "--columns");
  }
  const absl::Status parsed = ParseJson(json, request);
  return parsed.ok() ? parsed : About(path, parsed.message());
}

absl::StatusOr<v1::Tensor> ReadNpy(const std::string& path) {
  const absl::StatusOr<std::string> bytes = ReadFile(path);
  if (!bytes.ok()) return bytes.status();
  absl::StatusOr<v1::Tensor> tensor = ParseNpy(*bytes);
  if (!tensor.ok()) return About(path, tensor.status().message());
  return tensor;
}

}  // namespace logitd::cli
