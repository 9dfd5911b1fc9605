#include "proto/wire/demand.h"

#include "absl/strings/str_format.h"
#include "kernels/rules/arrays.h"

namespace logitd::wire {
namespace {

constexpr double kFloatBytes = 4;
constexpr double kVarintBytes = 10;       // Of a negative int32.
constexpr double kSlotBytes = 40;         // A status, the replay coordinates, a count and a flag.
constexpr double kFixedBytes = 32 << 10;  // Framing, and the messages of RowFault.

double IntBytes(Form form) { return form == Form::kRaw ? 4 : kVarintBytes; }

double DetailBytes(const LogitdDetails& details, const Wanted& wanted, double draws, Form form) {
  const double pairs = details.top_width + (wanted.logprobs ? draws : 0);
  const double floats = details.logprob_token_ids.max_length + (wanted.entropy ? 1 : 0);
  const double ints = wanted.kept ? details.kept_width + 1 : 0;
  return (pairs + floats) * kFloatBytes + (pairs + ints) * IntBytes(form);
}

template <typename Call>
Demand ForSlots(const Decoded<Call>& decoded, double rows, double slots, double slot_bytes) {
  return {.rows = rows,
          .reply_bytes = kFixedBytes + slots * (kSlotBytes + slot_bytes),
          .list_ids = rows * decoded.longest_list,
          .region_bytes = static_cast<double>(decoded.region_bytes)};
}

}  // namespace

v1::Limits LimitsFor(int64_t max_message_bytes) {
  v1::Limits limits;
  limits.set_max_rows(LOGITD_MAX_ROWS);
  limits.set_max_columns(LOGITD_MAX_COLUMNS);
  limits.set_max_message_bytes(max_message_bytes);
  limits.set_max_draws(LOGITD_MAX_DRAWS);
  limits.set_max_top_logprobs(LOGITD_MAX_TOP_LOGPROBS);
  limits.set_max_top_k(LOGITD_MAX_TOP_K);
  // Rows that share a list cost as much as if each had sent it.
  limits.set_max_list_ids(int64_t{1} << 26);
  limits.set_max_drawn_logits(int64_t{LOGITD_MAX_COLUMNS} * LOGITD_MAX_DRAWS);
  return limits;
}

Demand DemandOf(const Decoded<LogitdSampleCall>& decoded, Form form) {
  const LogitdSampleCall& call = decoded.call;
  const double rows = call.logits.rows;
  Demand demand = ForSlots(
      decoded, rows, rows,
      call.draws * kVarintBytes + DetailBytes(call.details, decoded.wanted, call.draws, form));
  demand.drawn_logits = rows * call.logits.columns * call.draws;
  return demand;
}

Demand DemandOf(const Decoded<LogitdFilterCall>& decoded, Form /*form*/) {
  const LogitdMatrix& logits = decoded.call.logits;
  const double element_bytes = decoded.call.values == LOGITD_VALUES_PROCESSED
                                   ? kFloatBytes
                                   : rules::ElementBytes(logits.dtype);
  return ForSlots(decoded, logits.rows, logits.rows,
                  decoded.wanted.in_place ? 0 : logits.columns * element_bytes);
}

Demand DemandOf(const Decoded<LogitdTopKCall>& decoded, Form form) {
  const LogitdTopKCall& call = decoded.call;
  return ForSlots(decoded, call.scores.rows, call.scores.rows,
                  call.width * (IntBytes(form) + (decoded.wanted.values ? kFloatBytes : 0)));
}

Demand DemandOf(const Decoded<LogitdVerifyCall>& decoded, Form form) {
  const LogitdVerifyCall& call = decoded.call;
  return ForSlots(decoded, call.logits.rows, call.chains * (call.draft_ids.max_length + 1.0),
                  kVarintBytes + DetailBytes(call.details, decoded.wanted, 1, form));
}

absl::Status CheckDemand(const Demand& demand, const v1::Limits& limits) {
  const struct {
    const char* what;
    double amount;
    const char* limit_name;
    int64_t limit;
  } checks[] = {
      {"the number of rows", demand.rows, "max_rows", limits.max_rows()},
      {"the reply's size", demand.reply_bytes, "max_message_bytes", limits.max_message_bytes()},
      {"rows x the longest list", demand.list_ids, "max_list_ids", limits.max_list_ids()},
      {"rows x columns x n", demand.drawn_logits, "max_drawn_logits", limits.max_drawn_logits()},
      {"the size of the masks and draft_probs in the region", demand.region_bytes,
       "max_message_bytes", limits.max_message_bytes()},
  };
  for (const auto& check : checks) {
    if (check.amount > check.limit) {
      return absl::OutOfRangeError(absl::StrFormat("%s is %.0f, but %s is %d", check.what,
                                                   check.amount, check.limit_name, check.limit));
    }
  }
  return absl::OkStatus();
}

}  // namespace logitd::wire
