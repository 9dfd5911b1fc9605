#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/cases/batch.h"

namespace logitd::reference {

// Remembers the first requirement that failed.
class Verdict {
 public:
  template <typename... Words>
  bool Require(bool holds, const Words&... words) {
    if (!holds && text_.empty()) text_ = absl::StrCat(words...);
    return holds;
  }

  template <typename T>
  bool Equal(const char* name, const std::vector<T>& found, const std::vector<T>& expected) {
    for (size_t i = 0; i < found.size(); ++i) {
      if (found[i] == expected[i]) continue;
      return Require(false, name, "[", i, "] is ", found[i], ", not ", expected[i]);
    }
    return true;
  }

  bool Status(int64_t found, int64_t expected) {
    return Require(found == expected, "status is ", found, ", not ", expected);
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
};

void CheckTopKRow(const cases::Batch& batch, const cases::Outputs& outputs, int64_t row,
                  Verdict& verdict);

}  // namespace logitd::reference
