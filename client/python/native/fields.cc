#include "client/python/native/fields.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string_view.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <variant>

namespace logitd::python {
namespace {

namespace nb = nanobind;

// Looking an attribute up by a C string would build a Python string each time.
nb::handle Interned(const char* name) { return PyUnicode_InternFromString(name); }

bool IsWide(nb::handle array) {
  static const nb::handle itemsize = Interned("itemsize");
  return !array.is_none() && nb::cast<int>(array.attr(itemsize)) == sizeof(int64_t);
}

// Reads the members of a tuple in order.
class Members {
 public:
  explicit Members(nb::handle tuple) : tuple_(tuple) {}

  nb::handle Next() {
    PyObject* member = PyTuple_GetItem(tuple_.ptr(), position_++);
    if (member == nullptr) throw nb::python_error();
    return member;
  }

  template <typename... Fields>
  void Into(Fields&... fields);

 private:
  nb::handle tuple_;
  Py_ssize_t position_ = 0;
};

template <typename Number>
requires std::is_arithmetic_v<Number>
void Assign(Number& field, nb::handle value) { field = nb::cast<Number>(value); }

template <typename Element>
void Assign(Element*& field, nb::handle array) {
  field = static_cast<Element*>(Address(array));
}

void Assign(LogitdInts& field, nb::handle array) { field = {Address(array), IsWide(array)}; }

// Python makes these outputs int64.
void Assign(LogitdIntsOut& field, nb::handle array) { field = {Address(array), true}; }

template <typename... Fields>
void Members::Into(Fields&... fields) {
  (Assign(fields, Next()), ...);
}

// From a number or a PerRow, which leaves the request's value as it is.
template <typename Parameter>
requires std::is_same_v<Parameter, LogitdReal> || std::is_same_v<Parameter, LogitdInteger>
void Assign(Parameter& field, nb::handle value) {
  if (nb::isinstance<nb::tuple>(value)) {
    Members(value).Into(field.rows, field.present, field.indirect);
  } else {
    Assign(field.value, value);
  }
}

void Assign(LogitdMatrix& field, nb::handle matrix) {
  Members members(matrix);
  members.Into(field.data);
  const auto dtype = nb::cast<std::string_view>(members.Next());
  field.dtype = LOGITD_F32;
  if (dtype == "float16") field.dtype = LOGITD_F16;
  if (dtype == "bfloat16") field.dtype = LOGITD_BF16;
  members.Into(field.rows, field.columns, field.row_stride);
}

void Assign(LogitdBitmask& field, nb::handle matrix) {
  Members members(matrix);
  members.Into(field.words);
  members.Next();  // The dtype is int32.
  members.Into(field.masks, field.width, field.row_stride);
}

void Assign(LogitdLists& field, nb::handle lists) {
  field.given = true;
  Members(lists).Into(field.ids, field.size, field.max_length, field.row_stride, field.starts,
                      field.lengths, field.present, field.biases, field.counts);
}

// Assigns `value` to the field that it is offered under `name`.
struct Setter {
  std::string_view name;
  nb::handle value;

  bool operator()(std::string_view field_name, auto& field) const {
    if (field_name != name) return false;
    Assign(field, value);
    return true;
  }
};

bool Input(LogitdShaping& shaping, const Setter& set) {
  return set("vocab_size", shaping.vocab_size) || set("bitmask", shaping.bitmask) ||
         set("mask_index", shaping.bitmask.index) || set("temperature", shaping.temperature) ||
         set("top_k", shaping.top_k) || set("top_p", shaping.top_p) ||
         set("min_p", shaping.min_p) || set("order", shaping.order) ||
         set("repetition_penalty", shaping.repetition_penalty) ||
         set("frequency_penalty", shaping.frequency_penalty) ||
         set("presence_penalty", shaping.presence_penalty) ||
         set("allowed_token_ids", shaping.allowed_token_ids[0]) ||
         set("banned_token_ids", shaping.banned_token_ids[0]) ||
         set("logit_bias", shaping.logit_bias[0]) || set("prompt_ids", shaping.prompt_ids) ||
         set("prompt_mask", shaping.prompt_mask) || set("output_ids", shaping.output_ids);
}

bool Input(LogitdSeeding& seeding, const Setter& set) {
  return set("seed", seeding.seed) || set("offset", seeding.offset) ||
         set("stream", seeding.stream) || set("request_seed", seeding.seed.value) ||
         set("request_stream", seeding.stream.value);
}

bool Input(LogitdDetails& details, const Setter& set) {
  return set("logprobs", details.logprobs) || set("logprob_mode", details.logprob_mode) ||
         set("logprob_token_ids", details.logprob_token_ids) || set("entropy", details.entropy) ||
         set("kept_cap", details.kept_cap) || set("top_width", details.top_width) ||
         set("kept_width", details.kept_width);
}

bool Input(LogitdSampleCall& call, const Setter& set) {
  return set("scores", call.logits) || Input(call.seeding, set) || Input(call.shaping, set) ||
         Input(call.details, set) || set("n", call.n) || set("draws", call.draws) ||
         set("failed_token", call.failed_token);
}

bool Input(LogitdFilterCall& call, const Setter& set) {
  return set("scores", call.logits) || Input(call.shaping, set) || set("values", call.values) ||
         set("output_stride", call.output_stride);
}

bool Input(LogitdTopKCall& call, const Setter& set) {
  return set("scores", call.scores) || set("k", call.k) || set("width", call.width) ||
         set("lengths", call.lengths) || set("repeats", call.repeats) ||
         set("sequences", call.sequences) || set("has_threshold", call.has_threshold) ||
         set("threshold", call.threshold) || set("fill", call.fill) ||
         set("lowest_first", call.lowest_first) || set("sorted", call.sorted) ||
         set.name == "with_values";  // Giving the output is what asks for it.
}

bool Input(LogitdVerifyCall& call, const Setter& set) {
  return set("scores", call.logits) || set("chains", call.chains) ||
         set("draft_ids", call.draft_ids) || set("draft_probs", call.draft_probs) ||
         Input(call.seeding, set) || Input(call.shaping, set) || Input(call.details, set);
}

bool Output(LogitdDetails& details, const Setter& set) {
  return set("logprobs", details.token_logprobs) || set("ranks", details.ranks) ||
         set("top_ids", details.top_ids) || set("top_logprobs", details.top_logprobs) ||
         set("named_logprobs", details.named_logprobs) || set("entropy", details.entropies) ||
         set("kept_sizes", details.kept_sizes) || set("kept_ids", details.kept_ids);
}

bool Output(LogitdSampleCall& call, const Setter& set) {
  return set("tokens", call.tokens) || Output(call.details, set);
}

bool Output(LogitdFilterCall& call, const Setter& set) { return set("logits", call.output); }

bool Output(LogitdTopKCall& call, const Setter& set) {
  return set("indices", call.indices) || set("values", call.values);
}

bool Output(LogitdVerifyCall& call, const Setter& set) {
  return set("tokens", call.tokens) || set("counts", call.accepted) || Output(call.details, set);
}

void SetEach(Call& call, const nb::dict& values, const auto& offer_fields) {
  for (const auto [key, value] : values) {
    const Setter set{nb::cast<std::string_view>(key), value};
    if (!std::visit([&](auto& operation) { return offer_fields(operation, set); }, call)) {
      throw std::logic_error("the extension has no field " + std::string(set.name));
    }
  }
}

}  // namespace

void* Address(nb::handle array) {
  if (array.is_none()) return nullptr;
  static const nb::handle data_ptr = Interned("data_ptr");
  if (const nb::object method = nb::getattr(array, data_ptr, nb::none()); !method.is_none()) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): torch gives addresses as integers.
    return reinterpret_cast<void*>(nb::cast<uintptr_t>(method()));
  }
  const auto view = nb::cast<nb::ndarray<nb::ro>>(array, /*convert=*/false);
  // As in torch, an array without elements has no address.
  return view.size() == 0 ? nullptr : const_cast<void*>(view.data());
}

LogitdInts IntsOf(nb::handle array) {
  LogitdInts ints;
  Assign(ints, array);
  return ints;
}

LogitdLists ListsOf(nb::handle lists) {
  LogitdLists out;
  Assign(out, lists);
  return out;
}

Call EmptyCall(std::string_view operation) {
  if (operation == "sample") return LogitdSampleCall{};
  if (operation == "filter") return LogitdFilterCall{};
  if (operation == "top_k") return LogitdTopKCall{};
  if (operation == "verify") return LogitdVerifyCall{};
  throw std::logic_error("the extension has no operation " + std::string(operation));
}

void SetInputs(Call& call, const nb::dict& fields) {
  SetEach(call, fields, [](auto& operation, const Setter& set) { return Input(operation, set); });
}

void SetOutputs(Call& call, const nb::dict& arrays) {
  SetEach(call, arrays, [](auto& operation, const Setter& set) {
    return set("status", operation.statuses) || Output(operation, set);
  });
}

}  // namespace logitd::python
