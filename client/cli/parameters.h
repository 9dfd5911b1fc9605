// Sets a request's fields from the text of flags. A flag is named after its field, and the field's
// type decides how the text is read, so a new parameter needs nothing here.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "google/protobuf/message.h"

namespace logitd::cli {

// Replaces whatever the request had for the field.
absl::Status SetParameter(const std::string& name, const std::string& text,
                          google::protobuf::Message& request);

}  // namespace logitd::cli
