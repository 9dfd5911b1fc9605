#include "client/cli/parameters.h"

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/input.h"
#include "google/protobuf/descriptor.h"
#include "kernels/rules/arrays.h"
#include "logitd/v1/parameters.pb.h"
#include "proto/wire/tensor.h"

namespace logitd::cli {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

absl::Status NotA(absl::string_view text, absl::string_view kind) {
  return absl::InvalidArgumentError(absl::StrCat("'", text, "' is not ", kind));
}

// Reads "joint" as ORDER_JOINT.
absl::StatusOr<int> ParseEnum(absl::string_view text, const FieldDescriptor* field) {
  const auto& type = *field->enum_type();
  const size_t prefix = type.value(0)->name().size() - absl::string_view("UNSPECIFIED").size();
  std::vector<std::string> names;
  for (int i = 1; i < type.value_count(); ++i) {
    names.push_back(absl::AsciiStrToLower(type.value(i)->name().substr(prefix)));
    if (absl::EqualsIgnoreCase(text, names.back())) return type.value(i)->number();
  }
  return NotA(text, absl::StrCat("one of ", absl::StrJoin(names, ", ")));
}

// Sets a scalar field, or appends to a repeated one. No text stands for zero.
absl::Status Store(std::optional<absl::string_view> text, const FieldDescriptor* field,
                   Message& message) {
  using Reflection = google::protobuf::Reflection;
  const auto store = [&](auto set, auto add, auto value) {
    (message.GetReflection()->*(field->is_repeated() ? add : set))(&message, field, value);
    return absl::OkStatus();
  };
  const absl::string_view number = text.value_or("0");
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_FLOAT:
      if (float value = 0; absl::SimpleAtof(number, &value)) {
        return store(&Reflection::SetFloat, &Reflection::AddFloat, value);
      }
      return NotA(number, "a number");
    case FieldDescriptor::CPPTYPE_BOOL:
      if (bool value = false; absl::SimpleAtob(number, &value)) {
        return store(&Reflection::SetBool, &Reflection::AddBool, value);
      }
      return NotA(number, "true or false");
    case FieldDescriptor::CPPTYPE_ENUM: {
      const absl::StatusOr<int> value = text ? ParseEnum(*text, field) : 0;
      if (!value.ok()) return value.status();
      return store(&Reflection::SetEnumValue, &Reflection::AddEnumValue, *value);
    }
    case FieldDescriptor::CPPTYPE_INT32:
      if (int32_t value = 0; absl::SimpleAtoi(number, &value)) {
        return store(&Reflection::SetInt32, &Reflection::AddInt32, value);
      }
      return NotA(number, "a 32-bit integer");
    case FieldDescriptor::CPPTYPE_UINT64:
      if (uint64_t value = 0; absl::SimpleAtoi(number, &value)) {
        return store(&Reflection::SetUInt64, &Reflection::AddUInt64, value);
      }
      if (int64_t value = 0; absl::SimpleAtoi(number, &value)) {
        return store(&Reflection::SetUInt64, &Reflection::AddUInt64, static_cast<uint64_t>(value));
      }
      return NotA(number, "a 64-bit integer");
    default:
      if (int64_t value = 0; absl::SimpleAtoi(number, &value)) {
        return store(&Reflection::SetInt64, &Reflection::AddInt64, value);
      }
      return NotA(number, "an integer");
  }
}

// "0.7" for the request, or "0.7,,1" for three rows of which the second has no value of its own.
absl::Status StoreValues(absl::string_view text, Message& parameter) {
  const auto& type = *parameter.GetDescriptor();
  if (!absl::StrContains(text, ',')) return Store(text, type.FindFieldByName("value"), parameter);
  absl::Status status;
  for (const absl::string_view item : absl::StrSplit(text, ',')) {
    const bool given = !absl::StripAsciiWhitespace(item).empty();
    status.Update(
        Store(given ? std::optional(item) : std::nullopt, type.FindFieldByName("rows"), parameter));
    if (const FieldDescriptor* present = type.FindFieldByName("present")) {
      parameter.GetReflection()->AddBool(&parameter, present, given);
    }
  }
  return status;
}

// "1,2,3", or a .npy file of integers.
absl::Status StoreIntegers(const std::string& text, const FieldDescriptor* field, Message& parent) {
  absl::Status status;
  if (!absl::EndsWith(text, ".npy")) {
    for (const absl::string_view item : absl::StrSplit(text, ',')) {
      status.Update(Store(item, field, parent));
    }
    return status;
  }
  const absl::StatusOr<v1::Tensor> tensor = ReadNpy(text);
  const auto view = tensor.ok() ? wire::View(*tensor, text) : tensor.status();
  if (!view.ok()) return view.status();
  if (!view->IsInteger()) return NotA(text, "a file of integers");
  const LogitdInts ints{.data = view->data, .wide = view->dtype == v1::DATA_TYPE_I64};
  for (int64_t i = 0; i < view->Extent(); ++i) {
    parent.GetReflection()->AddInt64(&parent, field, rules::At(ints, i));
  }
  return status;
}

// "7", or with its bias or its count, "7:-2.5".
absl::Status StoreId(absl::string_view item, bool is_bias, v1::IdLists& lists) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(item, absl::MaxSplits(':', 1));
  int32_t id = 0;
  if (!absl::SimpleAtoi(parts.first, &id)) return NotA(parts.first, "a token ID");
  lists.mutable_ids()->mutable_ints()->add_values(id);
  if (is_bias) {
    float bias = 0;
    if (!absl::SimpleAtof(parts.second, &bias)) return NotA(item, "ID:BIAS");
    lists.mutable_biases()->mutable_floats()->add_values(bias);
  } else if (lists.has_counts()) {
    int32_t count = 1;
    if (absl::StrContains(item, ':') && !absl::SimpleAtoi(parts.second, &count)) {
      return NotA(item, "ID:COUNT");
    }
    lists.mutable_counts()->mutable_ints()->add_values(count);
  }
  return absl::OkStatus();
}

// "1,2" for the request, or "1,2;;-" for three rows: two IDs, an empty list, and no list.
absl::Status StoreLists(absl::string_view text, bool is_bias, v1::IdLists& lists) {
  if (!is_bias && absl::StrContains(text, ':')) lists.mutable_counts()->mutable_ints();
  absl::Status status;
  for (const absl::string_view list : absl::StrSplit(text, ';')) {
    const bool given = absl::StripAsciiWhitespace(list) != "-";
    const std::vector<absl::string_view> items =
        absl::StrSplit(given ? list : "", ',', absl::SkipWhitespace());
    for (const absl::string_view item : items) status.Update(StoreId(item, is_bias, lists));
    if (absl::StrContains(text, ';')) {
      lists.add_lengths(static_cast<int64_t>(items.size()));
      lists.add_present(given);
    } else if (!given) {
      return NotA(text, "a list of token IDs");
    }
  }
  return status;
}

absl::Status StoreFile(const std::string& path, v1::Tensor& tensor) {
  absl::StatusOr<v1::Tensor> read = ReadNpy(path);
  if (!read.ok()) return read.status();
  tensor = *std::move(read);
  return absl::OkStatus();
}

absl::Status StoreField(const std::string& text, const FieldDescriptor* field, Message& parent) {
  parent.GetReflection()->ClearField(&parent, field);
  if (field->message_type() == nullptr) {
    return field->is_repeated() ? StoreIntegers(text, field, parent) : Store(text, field, parent);
  }
  Message* message = parent.GetReflection()->MutableMessage(&parent, field);
  if (auto* tensor = dynamic_cast<v1::Tensor*>(message)) return StoreFile(text, *tensor);
  if (auto* mask = dynamic_cast<v1::Bitmask*>(message)) {
    return StoreFile(text, *mask->mutable_words());
  }
  if (auto* lists = dynamic_cast<v1::IdLists*>(message)) {
    if (absl::EndsWith(text, ".npy")) return StoreFile(text, *lists->mutable_ids());
    return StoreLists(text, absl::EndsWith(field->name(), "bias"), *lists);
  }
  return StoreValues(text, *message);
}

// The request, or the one of its groups of parameters that has the field; else null.
Message* OwnerOf(const std::string& name, Message& request) {
  const auto& type = *request.GetDescriptor();
  if (type.FindFieldByName(name) != nullptr) return &request;
  for (const char* group : {"shaping", "seeding", "details"}) {
    const FieldDescriptor* field = type.FindFieldByName(group);
    if (field != nullptr && field->message_type()->FindFieldByName(name) != nullptr) {
      return request.GetReflection()->MutableMessage(&request, field);
    }
  }
  return nullptr;
}

absl::Status Set(const std::string& name, const std::string& text, Message& request) {
  // The two flags that set a part of a field.
  const bool is_index = absl::EndsWith(name, "mask_index");
  const std::string field_name = !is_index              ? name
                                 : name == "mask_index" ? "bitmask"
                                                        : "prompt_mask";
  Message* owner = OwnerOf(field_name, request);
  if (owner == nullptr) return absl::InvalidArgumentError("this command does not take it");
  const FieldDescriptor* field = owner->GetDescriptor()->FindFieldByName(field_name);
  if (!is_index) return StoreField(text, field, *owner);
  return StoreField(text, v1::Bitmask::descriptor()->FindFieldByName("index"),
                    *owner->GetReflection()->MutableMessage(owner, field));
}

}  // namespace

absl::Status SetParameter(const std::string& name, const std::string& text, Message& request) {
  absl::Status status = Set(name, text, request);
  if (status.ok()) return status;
  return absl::InvalidArgumentError(absl::StrCat("--", name, ": ", status.message()));
}

}  // namespace logitd::cli
