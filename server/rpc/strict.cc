#include "server/rpc/strict.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/unknown_field_set.h"

namespace logitd::rpc {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Of one value of the field: the one at `index`, if the field is repeated.
absl::Status RefuseUnknownIn(const Message& message, const FieldDescriptor* field, int index) {
  const auto& reflection = *message.GetReflection();
  if (field->message_type() != nullptr) {
    return RefuseUnknown(field->is_repeated() ? reflection.GetRepeatedMessage(message, field, index)
                                              : reflection.GetMessage(message, field));
  }
  const int value = field->is_repeated() ? reflection.GetRepeatedEnumValue(message, field, index)
                                         : reflection.GetEnumValue(message, field);
  if (field->enum_type()->FindValueByNumber(value) != nullptr) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("this server does not know the value ", value, " of ", field->full_name()));
}

}  // namespace

absl::Status RefuseUnknown(const Message& message) {
  const auto& reflection = *message.GetReflection();
  if (const auto& unknown = reflection.GetUnknownFields(message); !unknown.empty()) {
    return absl::InvalidArgumentError(absl::StrCat("this server does not know field ",
                                                   unknown.field(0).number(), " of ",
                                                   message.GetDescriptor()->full_name()));
  }
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr && field->enum_type() == nullptr) continue;
    const int size = field->is_repeated() ? reflection.FieldSize(message, field) : 1;
    for (int index = 0; index < size; ++index) {
      if (absl::Status status = RefuseUnknownIn(message, field, index); !status.ok()) return status;
    }
  }
  return absl::OkStatus();
}

}  // namespace logitd::rpc
