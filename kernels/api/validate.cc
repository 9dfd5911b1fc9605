#include "kernels/api/validate.h"

#include <cstdint>
#include <variant>

#include "absl/strings/str_cat.h"
#include "kernels/api/array_walk.h"
#include "kernels/api/float_mode.h"
#include "kernels/api/row_check.h"
#include "kernels/rules/arrays.h"
#include "kernels/rules/parameters.h"

namespace logitd {
namespace {

// Bounds every size and stride, so that no product with a row count or a width overflows.
constexpr int64_t kMaxElements = int64_t{1} << 40;
constexpr int64_t kMaxMasks = int64_t{1} << 20;

// Keeps the first failure. Checks that read or multiply what others have checked ask ok() first.
class Validator {
 public:
  explicit Validator(Memory memory) : on_host_(memory == Memory::kHost) {}

  absl::Status Run(const auto& call) {
    CheckSizes(call);
    if (ok()) CheckAlignment(call);
    if (ok()) CheckValues(call);
    return std::move(status_);
  }

 private:
  [[nodiscard]] bool ok() const { return status_.ok(); }

  [[gnu::cold, gnu::noinline]] void Fail(const auto... message) {
    if (ok()) status_ = absl::InvalidArgumentError(absl::StrCat(message...));
  }

  void Require(bool condition, const auto... message) {
    if (!condition) Fail(message...);
  }

  void Reject(const char* fault) { Require(fault == nullptr, fault); }

  void InRange(const char* field, const char* part, int64_t value, int64_t low, int64_t high) {
    Require(value >= low && value <= high, field, part, " must be from ", low, " to ", high,
            ", not ", value);
  }

  void NotNull(const char* field, const char* part, const void* pointer, bool needed) {
    Require(pointer != nullptr || !needed, field, part, " is missing");
  }

  // Sizes and pointers.

  void CheckStride(const char* field, int64_t stride, int64_t rows, int64_t columns) {
    InRange(field, ".row_stride", stride, 0, kMaxElements);
    Require(rows <= 1 || stride == 0 || stride >= columns, field, ".row_stride is ", stride,
            ", less than the row's ", columns, " elements");
  }

  void CheckSizes(const char* field, const LogitdMatrix& matrix) {
    Require(matrix.dtype >= LOGITD_F32 && matrix.dtype <= LOGITD_BF16, field, ".dtype is unknown");
    InRange(field, ".rows", matrix.rows, 0, LOGITD_MAX_ROWS);
    InRange(field, ".columns", matrix.columns, 0, LOGITD_MAX_COLUMNS);
    CheckStride(field, matrix.row_stride, matrix.rows, matrix.columns);
    NotNull(field, "", matrix.data, matrix.rows > 0 && matrix.columns > 0);
  }

  void CheckSizes(const char* field, const LogitdBitmask& bitmask, int64_t rows) {
    InRange(field, ".masks", bitmask.masks, 0, kMaxMasks);
    InRange(field, ".width", bitmask.width, 0, kMaxElements);
    CheckStride(field, bitmask.row_stride, bitmask.masks, bitmask.width);
    NotNull(field, "", bitmask.words, bitmask.masks > 0 && bitmask.width > 0);
    Require(bitmask.index.data != nullptr || bitmask.masks <= 1 || bitmask.masks == rows, field,
            " has ", bitmask.masks, " masks for ", rows,
            " rows; give one, one for each row, or a mask_index");
  }

  void CheckSizes(const char* field, const LogitdLists& lists, ListKind kind, int64_t rows,
                  int64_t length_limit = kMaxElements) {
    if (!lists.given) return;
    InRange(field, ".size", lists.size, 0, kMaxElements);
    InRange(field, ".max_length", lists.max_length, 0, length_limit);
    InRange(field, ".row_stride", lists.row_stride, 0, kMaxElements);
    NotNull(field, ".ids", lists.ids.data, lists.size > 0);
    NotNull(field, ".biases", lists.biases, lists.size > 0 && kind == ListKind::kBiases);
    if (!ok() || rows == 0 || !HasFixedSpans(lists)) return;
    const int64_t needed = (rows - 1) * lists.row_stride + lists.max_length;
    Require(needed <= lists.size, field, " holds ", lists.size, " IDs, but its rows span ", needed);
  }

  static bool HasFixedSpans(const LogitdLists& lists) {
    return lists.starts.data == nullptr && lists.lengths.data == nullptr &&
           lists.present == nullptr;
  }

  void CheckSizes(const LogitdMatrix& logits, const LogitdShaping& shaping, int64_t rows) {
    CheckSizes("logits", logits);
    Require(logits.columns > 0 || logits.rows == 0, "logits must have at least one column");
    Require(shaping.vocab_size >= 0 && shaping.vocab_size <= logits.columns,
            "vocab_size must be at most the ", logits.columns,
            " columns of the logits and not negative, but is ", shaping.vocab_size);
    CheckSizes("bitmask", shaping.bitmask, logits.rows);
    CheckSizes("prompt_mask", shaping.prompt_mask, rows);
    FindInLists(shaping, [&](const char* field, const LogitdLists& lists, ListKind kind) {
      CheckSizes(field, lists, kind, rows);
      return !ok();
    });
  }

  void CheckSizes(const LogitdDetails& details, int64_t rows) {
    InRange("logprobs", " (top_width)", details.top_width, 0, LOGITD_MAX_TOP_LOGPROBS);
    InRange("kept_cap", " (kept_width)", details.kept_width, 0, LOGITD_MAX_COLUMNS);
    CheckSizes("logprob_token_ids", details.logprob_token_ids, ListKind::kIds, rows,
               LOGITD_MAX_COLUMNS);
    NotNull("ranks", "", details.ranks, details.token_logprobs != nullptr);
    NotNull("token_logprobs", "", details.token_logprobs, details.ranks != nullptr);
    NotNull("top_ids", "", details.top_ids.data, details.top_logprobs != nullptr);
    NotNull("top_logprobs", "", details.top_logprobs, details.top_ids.data != nullptr);
    NotNull("kept_sizes", "", details.kept_sizes, details.kept_ids != nullptr);
  }

  void CheckSizes(const LogitdSampleCall& call) {
    const int64_t rows = call.logits.rows;
    CheckSizes(call.logits, call.shaping, rows);
    InRange("n", " (draws)", call.draws, 1, LOGITD_MAX_DRAWS);
    CheckSizes(call.details, rows);
    NotNull("tokens", "", call.tokens.data, rows > 0);
    NotNull("statuses", "", call.statuses, rows > 0);
  }

  void CheckSizes(const LogitdFilterCall& call) {
    const int64_t rows = call.logits.rows;
    CheckSizes(call.logits, call.shaping, rows);
    Require(call.values >= LOGITD_VALUES_UNSPECIFIED && call.values <= LOGITD_VALUES_PROCESSED,
            "values is unknown");
    InRange("output_stride", "", call.output_stride, rows > 1 ? call.logits.columns : 0,
            kMaxElements);
    NotNull("output", "", call.output, rows > 0);
    NotNull("statuses", "", call.statuses, rows > 0);
    if (ok() && rows > 0) CheckOverlap(call);
  }

  void CheckOverlap(const LogitdFilterCall& call) {
    const LogitdMatrix& logits = call.logits;
    if (call.output == logits.data && OutputDtype(call) == logits.dtype &&
        (logits.rows == 1 || call.output_stride == logits.row_stride)) {
      return;
    }
    const auto bytes = [&](int64_t stride, int32_t dtype) -> uintptr_t {
      return ((logits.rows - 1) * stride + logits.columns) * rules::ElementBytes(dtype);
    };
    const auto input = reinterpret_cast<uintptr_t>(logits.data);
    const auto output = reinterpret_cast<uintptr_t>(call.output);
    Require(output >= input ? output - input >= bytes(logits.row_stride, logits.dtype)
                            : input - output >= bytes(call.output_stride, OutputDtype(call)),
            "output overlaps the logits; in place it must have their address, dtype and stride");
  }

  void CheckSizes(const LogitdTopKCall& call) {
    const int64_t rows = call.scores.rows;
    CheckSizes("scores", call.scores);
    InRange("k", " (width)", call.width, 0, LOGITD_MAX_TOP_K);
    if (call.repeats.data != nullptr) {
      InRange("sequences", "", call.sequences, rows > 0 ? 1 : 0, kMaxMasks);
      Require(call.lengths.data != nullptr, "repeats needs lengths");
    }
    NotNull("indices", "", call.indices, rows > 0 && call.width > 0);
    NotNull("statuses", "", call.statuses, rows > 0);
  }

  void CheckSizes(const LogitdVerifyCall& call) {
    InRange("chains", "", call.chains, 0, LOGITD_MAX_ROWS);
    CheckSizes(call.logits, call.shaping, call.chains);
    CheckSizes("draft_ids", call.draft_ids, ListKind::kIds, call.chains, LOGITD_MAX_ROWS - 1);
    CheckSizes("draft_probs", call.draft_probs);
    CheckSizes(call.details, call.chains);
    NotNull("tokens", "", call.tokens.data, call.chains > 0);
    NotNull("accepted", "", call.accepted, call.chains > 0);
    NotNull("statuses", "", call.statuses, call.chains > 0);
    if (!ok()) return;
    const int64_t drafts = call.logits.rows - call.chains;
    Require(drafts >= 0 && call.logits.rows <= call.chains * SlotsPerChain(call), "logits has ",
            call.logits.rows, " rows, but needs one for each of draft_ids and one for each of the ",
            call.chains, " chains");
    if (call.draft_probs.data == nullptr) return;
    Require(call.draft_probs.rows == drafts, "draft_probs has ", call.draft_probs.rows,
            " rows for ", drafts, " drafts");
    Require(call.draft_probs.columns >= rules::Vocabulary(call.logits, call.shaping),
            "draft_probs has ", call.draft_probs.columns, " columns, fewer than the vocabulary");
  }

  void CheckAlignment(const auto& call) {
    ForEachArray(call, [this](const Array& array, const void* pointer, int64_t /*row_stride*/) {
      Require((reinterpret_cast<uintptr_t>(pointer) & (array.element_bytes - 1)) == 0, array.field,
              array.part, " is not aligned to its elements' ", array.element_bytes, " bytes");
    });
  }

  // Request-wide values.

  static const void* RowsOf(const LogitdReal& real) { return real.rows; }
  static const void* RowsOf(const LogitdInteger& integer) { return integer.rows.data; }

  template <typename Parameter>
  decltype(Parameter::value) Value(const char* field, const Parameter& parameter) {
    if (!parameter.indirect) return parameter.value;
    Require(RowsOf(parameter) != nullptr, field, " is indirect, but has no array to read");
    return on_host_ && ok() ? rules::ValueFor(parameter, 0) : parameter.value;
  }

  Fault ListFault(const char* field, const LogitdLists& lists, ListKind kind, int32_t vocabulary) {
    const bool shared = lists.given && lists.row_stride == 0 && HasFixedSpans(lists);
    if (!shared || !on_host_ || vocabulary == 0) return {};
    return RowCheck().List(field, lists, kind, 0, vocabulary);
  }

  void CheckList(const char* field, const LogitdLists& lists, ListKind kind, int32_t vocabulary) {
    if (const Fault fault = ListFault(field, lists, kind, vocabulary))
      Fail(fault.Describe().c_str());
  }

  void CheckValues(const LogitdShaping& shaping, int32_t vocabulary) {
    Reject(rules::Filters{.temperature = Value("temperature", shaping.temperature),
                          .top_p = Value("top_p", shaping.top_p),
                          .min_p = Value("min_p", shaping.min_p),
                          .top_k = Value("top_k", shaping.top_k),
                          .order = Value("order", shaping.order)}
               .Fault());
    Reject(rules::Penalties{.repetition = Value("repetition_penalty", shaping.repetition_penalty),
                            .frequency = Value("frequency_penalty", shaping.frequency_penalty),
                            .presence = Value("presence_penalty", shaping.presence_penalty)}
               .Fault());
    FindInLists(shaping, [&](const char* field, const LogitdLists& lists, ListKind kind) {
      CheckList(field, lists, kind, vocabulary);
      return !ok();
    });
  }

  void CheckValues(const LogitdSeeding& seeding, const LogitdDetails& details, int32_t vocabulary) {
    Value("seed", seeding.seed);
    Value("offset", seeding.offset);
    Value("stream", seeding.stream);
    Reject(rules::Wishes{.logprobs = Value("logprobs", details.logprobs),
                         .mode = Value("logprob_mode", details.logprob_mode),
                         .entropy = Value("entropy", details.entropy),
                         .kept_cap = Value("kept_cap", details.kept_cap)}
               .Fault(details));
    CheckList("logprob_token_ids", details.logprob_token_ids, ListKind::kIds, vocabulary);
  }

  void CheckValues(const LogitdSampleCall& call) {
    const int32_t vocabulary = rules::Vocabulary(call.logits, call.shaping);
    CheckValues(call.shaping, vocabulary);
    CheckValues(call.seeding, call.details, vocabulary);
    Reject(rules::DrawsFault(Value("n", call.n), call.draws));
  }

  // Whether any row may have another value. In device memory, any array may hold one.
  [[nodiscard]] bool MayDiffer(const LogitdReal& real, float neutral, int64_t rows) const {
    if (real.rows == nullptr) return real.value != neutral;
    if (!on_host_) return true;
    for (int64_t row = 0; row < rows; ++row) {
      if (rules::ValueFor(real, row) != neutral) return true;
    }
    return false;
  }

  void CheckValues(const LogitdFilterCall& call) {
    const LogitdShaping& shaping = call.shaping;
    const int64_t rows = call.logits.rows;
    CheckValues(shaping, rules::Vocabulary(call.logits, shaping));
    if (!ok() || call.values != LOGITD_VALUES_UNSPECIFIED) return;
    const auto has_bias = [](const LogitdLists& bias) { return bias.given && bias.size > 0; };
    Require(!has_bias(shaping.logit_bias[0]) && !has_bias(shaping.logit_bias[1]) &&
                !MayDiffer(shaping.temperature, 1, rows) &&
                !MayDiffer(shaping.repetition_penalty, 1, rows) &&
                !MayDiffer(shaping.frequency_penalty, 0, rows) &&
                !MayDiffer(shaping.presence_penalty, 0, rows),
            "values must be chosen, original or processed, when there is a logit_bias, a penalty "
            "or a temperature other than 1");
  }

  void CheckValues(const LogitdTopKCall& call) {
    Reject(rules::Selection{.k = Value("k", call.k),
                            .length = 0,
                            .has_threshold = call.has_threshold,
                            .threshold = Value("threshold", call.threshold)}
               .Fault(call));
    if (!on_host_ || call.repeats.data == nullptr) return;
    int64_t rows = 0;
    for (int64_t sequence = 0; sequence < call.sequences; ++sequence) {
      const int64_t repeats = rules::At(call.repeats, sequence);
      InRange("repeats", "", repeats, 0, call.scores.rows);
      if (!ok()) return;
      rows += repeats;
    }
    Require(rows == call.scores.rows, "repeats add up to ", rows, ", but scores has ",
            call.scores.rows, " rows");
  }

  void CheckValues(const LogitdVerifyCall& call) {
    const int32_t vocabulary = rules::Vocabulary(call.logits, call.shaping);
    CheckValues(call.shaping, vocabulary);
    CheckValues(call.seeding, call.details, vocabulary);
    CheckList("draft_ids", call.draft_ids, ListKind::kIds, vocabulary);
    if (!on_host_) return;
    int64_t rows = call.chains;
    for (int64_t chain = 0; chain < call.chains; ++chain) {
      rows += rules::SpanFor(call.draft_ids, chain).length;
    }
    Require(rows == call.logits.rows, "logits has ", call.logits.rows,
            " rows, but draft_ids needs ", rows, ": one for each draft and one for each chain");
  }

  bool on_host_;
  absl::Status status_;
};

}  // namespace

absl::Status Validate(const Call& call, Memory memory) {
  const DefaultFloatMode float_mode;
  return std::visit([memory](const auto& operation) { return Validator(memory).Run(operation); },
                    call);
}

}  // namespace logitd
