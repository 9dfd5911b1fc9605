// Finds the invalid values of one row of a call in host memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/api/call.h"

namespace logitd {

// Reads "<field><problem>", then the value at fault if there is one.
struct Fault {
  const char* field = nullptr;
  const char* problem = "";
  std::optional<int64_t> value;

  explicit operator bool() const { return field != nullptr; }
  [[nodiscard]] std::string Describe() const;
};

enum class ListKind { kIds, kBiases, kCounted };

// Calls visit(field, lists, kind) for each kind of list until it returns something true.
template <typename Visitor>
auto FindInLists(const LogitdShaping& shaping, Visitor visit) {
  for (int i = 0; i < 2; ++i) {
    if (auto found = visit("allowed_token_ids", shaping.allowed_token_ids[i], ListKind::kIds)) {
      return found;
    }
    if (auto found = visit("banned_token_ids", shaping.banned_token_ids[i], ListKind::kIds)) {
      return found;
    }
    if (auto found = visit("logit_bias", shaping.logit_bias[i], ListKind::kBiases)) return found;
  }
  if (auto found = visit("prompt_ids", shaping.prompt_ids, ListKind::kIds)) return found;
  return visit("output_ids", shaping.output_ids, ListKind::kCounted);
}

// Keeps its scratch memory from one row to the next.
class RowCheck {
 public:
  Fault Row(const LogitdSampleCall& call, int64_t row);
  Fault Row(const LogitdFilterCall& call, int64_t row);
  // What fails a chain outright. The faults of its positions count only if they are reached.
  Fault Chain(const LogitdVerifyCall& call, int64_t chain);

  Fault List(const char* field, const LogitdLists& lists, ListKind kind, int64_t row,
             int32_t vocabulary);
  static Fault Mask(const char* field, const LogitdBitmask& bitmask, int64_t row);

 private:
  Fault Shaping(const LogitdShaping& shaping, int64_t row, int32_t vocabulary);
  Fault Details(const LogitdDetails& details, int64_t row, int32_t vocabulary);

  std::vector<bool> listed_;
};

}  // namespace logitd
