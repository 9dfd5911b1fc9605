#include "server/engine/fusion.h"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <type_traits>
#include <variant>

#include "absl/container/inlined_vector.h"
#include "kernels/api/array_walk.h"
#include "kernels/rules/arrays.h"
#include "kernels/rules/noise.h"

namespace logitd::engine {
namespace {

// A call with more rows fills a GPU about as well alone.
constexpr int64_t kMaxRows = 16;

bool IsFusible(const LogitdSampleCall& call) {
  const LogitdMatrix& logits = call.logits;
  return logits.rows >= 1 && logits.rows <= kMaxRows && logits.row_stride == logits.columns &&
         call.shaping.prompt_mask.masks == 0 && call.shaping.prompt_mask.index.data == nullptr &&
         call.shaping.output_ids.counts.data == nullptr && !call.details.logprob_token_ids.given;
}

// What all rows of a call have in common.
auto Layout(const LogitdSampleCall& call) {
  const LogitdDetails& details = call.details;
  return std::tuple(call.logits.dtype, call.logits.columns, call.shaping.vocab_size, call.draws,
                    call.failed_token, call.tokens.wide, details.top_width, details.kept_width,
                    details.top_ids.wide, details.token_logprobs != nullptr,
                    details.top_logprobs != nullptr, details.named_logprobs != nullptr,
                    details.entropies != nullptr, details.kept_sizes != nullptr,
                    details.kept_ids != nullptr);
}

using Outputs = absl::InlinedVector<std::span<std::byte>, 10>;

Outputs OutputsOf(const LogitdSampleCall& call) {
  Outputs outputs;
  ForEachArray(call, [&](const Array& array, const void* pointer, int64_t /*row_stride*/) {
    if (!array.is_output) return;
    outputs.emplace_back(static_cast<std::byte*>(const_cast<void*>(pointer)),
                         array.columns * array.element_bytes);
  });
  return outputs;
}

bool IsUniform(const LogitdReal& real) { return real.rows == nullptr; }
bool IsUniform(const LogitdInteger& integer) { return integer.rows.data == nullptr; }

}  // namespace

bool CanFuse(const Call& a, const Call& b) {
  const auto* first = std::get_if<LogitdSampleCall>(&a);
  const auto* second = std::get_if<LogitdSampleCall>(&b);
  return first != nullptr && second != nullptr && IsFusible(*first) && IsFusible(*second) &&
         Layout(*first) == Layout(*second);
}

template <typename T>
T* Fusion::Allocate(size_t count) {
  if (used_ == arrays_.size()) arrays_.emplace_back();
  std::vector<std::byte>& array = arrays_[used_++];
  // Never empty, because a null array reads as absent.
  array.assign(std::max<size_t>(count, 1) * sizeof(T), std::byte{0});
  return reinterpret_cast<T*>(array.data());
}

// An array of value(part, row of the part).
template <typename T>
T* Fusion::ByRow(auto value) {
  T* const values = Allocate<T>(rows_);
  T* next = values;
  for (const LogitdSampleCall* part : parts_) {
    for (int64_t row = 0; row < part->logits.rows; ++row) *next++ = value(*part, row);
  }
  return values;
}

void Fusion::FuseParameter(auto field, LogitdSampleCall& fused) {
  auto& out = field(fused);
  const auto agrees = [&](const LogitdSampleCall* part) {
    return IsUniform(field(*part)) && field(*part).value == out.value;
  };
  if (std::ranges::all_of(parts_, agrees)) return;
  const auto* rows = ByRow<decltype(out.value)>(
      [&](const LogitdSampleCall& part, int64_t row) { return rules::ValueFor(field(part), row); });
  out = {.value = out.value, .rows = {rows}};
  if constexpr (requires { out.rows.wide; }) out.rows.wide = true;
}

void Fusion::FuseLists(auto field, LogitdSampleCall& fused) {
  LogitdLists out = {.ids = {.wide = true}};
  bool has_biases = false;
  for (const LogitdSampleCall* part : parts_) {
    const LogitdLists& lists = field(*part);
    if (!lists.given) continue;
    out.given = true;
    out.size += lists.size;
    out.max_length = std::max(out.max_length, lists.max_length);
    has_biases = has_biases || lists.biases != nullptr;
  }
  if (!out.given) return;
  auto* ids = Allocate<int64_t>(out.size);
  float* biases = has_biases ? Allocate<float>(out.size) : nullptr;
  auto* starts = Allocate<int64_t>(rows_);
  auto* lengths = Allocate<int64_t>(rows_);
  auto* present = Allocate<uint8_t>(rows_);
  int64_t at = 0;
  int64_t slot = 0;
  for (const LogitdSampleCall* part : parts_) {
    const LogitdLists& lists = field(*part);
    for (int64_t row = 0; row < part->logits.rows; ++row, ++slot) {
      const rules::ListSpan span = rules::SpanFor(lists, row);
      starts[slot] = at + span.start;
      lengths[slot] = span.valid ? span.length : -1;
      present[slot] = span.present;
    }
    if (!lists.given) continue;
    for (int64_t i = 0; i < lists.size; ++i) ids[at + i] = rules::At(lists.ids, i);
    if (lists.biases != nullptr) std::copy_n(lists.biases, lists.size, biases + at);
    at += lists.size;
  }
  out.ids.data = ids;
  out.biases = biases;
  out.starts = {starts, true};
  out.lengths = {lengths, true};
  out.present = present;
  field(fused) = out;
}

LogitdSeeding Fusion::FuseSeeding() {
  const auto coordinate = [this](uint64_t rules::Coordinates::*member) {
    const auto value = [member](const LogitdSampleCall& part, int64_t row) {
      return rules::CoordinatesFor(part.seeding, row).*member;
    };
    return LogitdInteger{.rows = {ByRow<uint64_t>(value), true}};
  };
  return {.seed = coordinate(&rules::Coordinates::seed),
          .offset = coordinate(&rules::Coordinates::offset),
          .stream = coordinate(&rules::Coordinates::stream)};
}

// Narrow masks are padded with zeros, which forbid just what their ends did.
LogitdBitmask Fusion::FuseMasks(int64_t vocabulary) {
  constexpr int64_t kNone = -1;
  constexpr int64_t kInvalid = -2;
  const auto is_masked = [](const LogitdSampleCall* part) {
    return part->shaping.bitmask.masks > 0 || part->shaping.bitmask.index.data != nullptr;
  };
  if (std::ranges::none_of(parts_, is_masked)) return {};
  std::vector<rules::RowMask> masks;
  const int64_t* index = ByRow<int64_t>([&](const LogitdSampleCall& part, int64_t row) -> int64_t {
    const rules::RowMask mask = rules::MaskFor(part.shaping.bitmask, row);
    if (!mask.present) return mask.valid ? kNone : kInvalid;
    masks.push_back(mask);
    return std::ssize(masks) - 1;
  });
  const int64_t width = (vocabulary + 31) / 32;
  auto* words = Allocate<int32_t>(masks.size() * width);
  for (size_t i = 0; i < masks.size(); ++i) {
    std::copy_n(masks[i].words, std::min<int64_t>(masks[i].width, width), words + i * width);
  }
  return {.words = words,
          .masks = std::ssize(masks),
          .width = width,
          .row_stride = width,
          .index = {index, true}};
}

LogitdSampleCall Fusion::Fuse(Parts parts) {
  parts_ = parts;
  used_ = 0;
  rows_ = 0;
  for (const LogitdSampleCall* part : parts) rows_ += part->logits.rows;
  LogitdSampleCall fused = *parts.front();
  fused.logits.data = nullptr;
  fused.logits.rows = rows_;
  fused.seeding = FuseSeeding();
  fused.shaping.bitmask = FuseMasks(rules::Vocabulary(fused.logits, fused.shaping));

#define LOGITD_FIELD(path) \
  [](auto& call) -> auto& { return call.path; }
  FuseParameter(LOGITD_FIELD(shaping.temperature), fused);
  FuseParameter(LOGITD_FIELD(shaping.top_k), fused);
  FuseParameter(LOGITD_FIELD(shaping.top_p), fused);
  FuseParameter(LOGITD_FIELD(shaping.min_p), fused);
  FuseParameter(LOGITD_FIELD(shaping.order), fused);
  FuseParameter(LOGITD_FIELD(shaping.repetition_penalty), fused);
  FuseParameter(LOGITD_FIELD(shaping.frequency_penalty), fused);
  FuseParameter(LOGITD_FIELD(shaping.presence_penalty), fused);
  FuseParameter(LOGITD_FIELD(n), fused);
  FuseParameter(LOGITD_FIELD(details.logprobs), fused);
  FuseParameter(LOGITD_FIELD(details.logprob_mode), fused);
  FuseParameter(LOGITD_FIELD(details.entropy), fused);
  FuseParameter(LOGITD_FIELD(details.kept_cap), fused);
  for (const int i : {0, 1}) {
    FuseLists(
        [i](auto& call) -> auto& { return call.shaping.allowed_token_ids[i]; }, fused);
    FuseLists(
        [i](auto& call) -> auto& { return call.shaping.banned_token_ids[i]; }, fused);
    FuseLists(
        [i](auto& call) -> auto& { return call.shaping.logit_bias[i]; }, fused);
  }
  FuseLists(LOGITD_FIELD(shaping.prompt_ids), fused);
  FuseLists(LOGITD_FIELD(shaping.output_ids), fused);
#undef LOGITD_FIELD

  ForEachArray(fused, [this]<typename T>(const Array& array, T*& pointer, int64_t /*row_stride*/) {
    if (!array.is_output) return;
    pointer = reinterpret_cast<T*>(Allocate<std::byte>(array.columns * array.element_bytes));
  });
  return fused;
}

void Fusion::Scatter(const LogitdSampleCall& fused, Parts parts) {
  Outputs unread = OutputsOf(fused);
  for (const LogitdSampleCall* part : parts) {
    const Outputs outputs = OutputsOf(*part);
    for (size_t i = 0; i < outputs.size(); ++i) {
      std::copy_n(unread[i].begin(), outputs[i].size(), outputs[i].begin());
      unread[i] = unread[i].subspan(outputs[i].size());
    }
  }
}

}  // namespace logitd::engine
