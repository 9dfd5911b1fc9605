#include <string>
#include <variant>

#include "absl/strings/str_cat.h"
#include "kernels/api/float_mode.h"
#include "kernels/api/row_check.h"
#include "kernels/api/validate.h"
#include "kernels/rules/arrays.h"
#include "kernels/rules/parameters.h"
#include "kernels/rules/probability.h"

namespace logitd {
namespace {

constexpr const char* kNoFault = "a value changed while the call ran";

std::string Explain(const auto& call, int64_t row) {
  const Fault fault = RowCheck().Row(call, row);
  return fault ? fault.Describe() : kNoFault;
}

std::string Explain(const LogitdTopKCall& call, int64_t row) {
  int64_t sequence = row;
  if (call.repeats.data != nullptr) {
    int64_t end = 0;
    for (sequence = 0; sequence + 1 < call.sequences; ++sequence) {
      end += rules::At(call.repeats, sequence);
      if (row < end) break;
    }
  }
  const char* fault = rules::SelectionFor(call, row, sequence).Fault(call);
  return fault != nullptr ? fault : kNoFault;
}

// Which positions were reached is not known here, so this names the first fault that could count.
std::string Explain(const LogitdVerifyCall& call, int64_t chain) {
  if (const Fault fault = RowCheck().Chain(call, chain)) return fault.Describe();
  int64_t first_draft = 0;
  for (int64_t earlier = 0; earlier < chain; ++earlier) {
    first_draft += rules::SpanFor(call.draft_ids, earlier).length;
  }
  const int64_t drafts = rules::SpanFor(call.draft_ids, chain).length;
  const int32_t vocabulary = rules::Vocabulary(call.logits, call.shaping);
  const bool uses_q =
      call.draft_probs.data != nullptr && !rules::FiltersFor(call.shaping, chain).IsGreedy();
  for (int64_t position = 0; position <= drafts; ++position) {
    const int64_t row = first_draft + chain + position;
    if (const Fault fault = RowCheck::Mask("bitmask", call.shaping.bitmask, row)) {
      return absl::StrCat(fault.Describe(), " at position ", position);
    }
    if (!uses_q || position == drafts) continue;
    const void* q = rules::RowData(call.draft_probs, first_draft + position);
    for (int32_t token = 0; token < vocabulary; ++token) {
      if (!rules::IsDraftProbability(rules::ElementAt(q, call.draft_probs.dtype, token))) {
        return absl::StrCat("draft_probs must be finite and >= 0, but is not for token ", token,
                            " at position ", position);
      }
    }
  }
  return kNoFault;
}

}  // namespace

std::string ExplainInvalidRow(const Call& call, int64_t row) {
  const DefaultFloatMode float_mode;
  return std::visit([row](const auto& operation) { return Explain(operation, row); }, call);
}

}  // namespace logitd
