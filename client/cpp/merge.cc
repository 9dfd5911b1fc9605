// A reply is as wide as the widest wish of its own rows, so joining replies means padding them.
#include "client/cpp/merge.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>

#include "absl/types/span.h"
#include "logitd/client.h"
#include "proto/wire/demand.h"

namespace logitd::client {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The slots of one row: a Verify reply has several for each chain.
template <typename Reply>
int64_t Positions(const Reply& /*reply*/) {
  return 1;
}
int64_t Positions(const v1::VerifyResponse& reply) { return reply.width(); }

// Copies the [rows, positions, any width] elements that `get` finds in each part, which may be
// none, to `out`, whose shape is [all rows, the positions of `merged`, width].
template <typename Reply, typename Get, typename Element>
void Stack(const std::vector<Reply>& parts, Get get, const Reply& merged, int64_t width,
           Element* out) {
  for (const Reply& part : parts) {
    const absl::Span<const Element> in = get(part);
    const int64_t positions = Positions(part);
    const int64_t slots = part.statuses_size() * positions;
    for (int64_t slot = 0; slot < slots; ++slot) {
      const int64_t part_width = static_cast<int64_t>(in.size()) / slots;
      const int64_t to = slot / positions * Positions(merged) + slot % positions;
      std::copy_n(in.data() + slot * part_width, std::min(part_width, width), out + to * width);
    }
    out += part.statuses_size() * Positions(merged) * width;
  }
}

// Joins a tensor with a row, or an element, for each slot. Nothing if no part has it.
template <typename Reply, typename Get, typename Element>
std::optional<v1::Tensor> Join(const std::vector<Reply>& parts, Get get, const Reply& merged,
                               Element pad, int64_t width = 0) {
  const v1::Tensor* model = nullptr;
  for (const Reply& part : parts) {
    const v1::Tensor& tensor = get(part);
    if (tensor.shape().empty()) continue;
    model = &tensor;
    width = std::max(width, tensor.shape_size() == 2 ? tensor.shape(1) : 1);
  }
  if (model == nullptr) return std::nullopt;
  const int64_t slots = merged.statuses_size() * Positions(merged);
  v1::Tensor joined;
  joined.set_dtype(model->dtype());
  joined.add_shape(slots);
  if (model->shape_size() == 2) joined.add_shape(width);
  joined.mutable_raw()->resize(slots * width * sizeof(Element));
  auto* out = reinterpret_cast<Element*>(joined.mutable_raw()->data());
  std::fill_n(out, slots * width, pad);
  Stack(
      parts, [&](const Reply& part) { return Elements<Element>(get(part)); }, merged, width, out);
  return joined;
}

template <typename Reply>
Reply JoinStatuses(const std::vector<Reply>& parts) {
  Reply merged;
  for (const Reply& part : parts) {
    for (const v1::RowFault& fault : part.faults()) {
      if (merged.faults_size() == wire::kMaxRowFaults) break;
      v1::RowFault& moved = *merged.add_faults() = fault;
      moved.set_row(fault.row() + merged.statuses_size());
    }
    merged.mutable_statuses()->MergeFrom(part.statuses());
  }
  return merged;
}

template <typename Reply>
void JoinDetails(const std::vector<Reply>& parts, int64_t draws, Reply& merged) {
  using v1::Details;
  const auto join = [&](const v1::Tensor& (Details::*get)() const, v1::Tensor* (Details::*set)(),
                        auto pad, int64_t width = 0) {
    const auto field = [get](const Reply& part) -> auto& { return (part.details().*get)(); };
    if (auto joined = Join(parts, field, merged, pad, width)) {
      *(merged.mutable_details()->*set)() = *std::move(joined);
    }
  };
  join(&Details::token_logprobs, &Details::mutable_token_logprobs, -kInfinity, draws);
  join(&Details::ranks, &Details::mutable_ranks, 0, draws);
  join(&Details::top_ids, &Details::mutable_top_ids, -1);
  join(&Details::top_logprobs, &Details::mutable_top_logprobs, -kInfinity);
  join(&Details::named_logprobs, &Details::mutable_named_logprobs, -kInfinity);
  join(&Details::entropies, &Details::mutable_entropies, 0.0F);
  join(&Details::kept_sizes, &Details::mutable_kept_sizes, 0);
  join(&Details::kept_ids, &Details::mutable_kept_ids, -1);
  if (!merged.details().has_kept_sizes()) return;
  auto& flags = *merged.mutable_details()->mutable_kept_overflows();
  flags.Resize(static_cast<int>(merged.statuses_size() * Positions(merged)), false);
  Stack(
      parts, [](const Reply& part) { return absl::MakeConstSpan(part.details().kept_overflows()); },
      merged, 1, flags.mutable_data());
}

// What Sample and Verify have in common.
template <typename Reply>
void JoinDraws(const std::vector<Reply>& parts, int64_t draws, Reply& merged) {
  auto& tokens = *merged.mutable_token_ids();
  tokens.Resize(static_cast<int>(merged.statuses_size() * Positions(merged) * draws), -1);
  Stack(
      parts, [](const Reply& part) { return absl::MakeConstSpan(part.token_ids()); }, merged, draws,
      tokens.mutable_data());
  for (const Reply& part : parts) merged.mutable_replay()->MergeFrom(part.replay());
  JoinDetails(parts, draws, merged);
}

}  // namespace

v1::SampleResponse Merge(const std::vector<v1::SampleResponse>& parts) {
  v1::SampleResponse merged = JoinStatuses(parts);
  for (const auto& part : parts) merged.set_draws(std::max(merged.draws(), part.draws()));
  JoinDraws(parts, merged.draws(), merged);
  return merged;
}

v1::FilterResponse Merge(const std::vector<v1::FilterResponse>& parts) {
  v1::FilterResponse merged = JoinStatuses(parts);
  if (!parts.front().has_logits()) return merged;  // They were written in place.
  const v1::Tensor& first = parts.front().logits();
  v1::Tensor& logits = *merged.mutable_logits();
  logits.set_dtype(first.dtype());
  logits.add_shape(merged.statuses_size());
  logits.add_shape(first.shape(1));
  logits.mutable_raw()->reserve(first.raw().size() / first.shape(0) * merged.statuses_size());
  for (const auto& part : parts) logits.mutable_raw()->append(part.logits().raw());
  return merged;
}

v1::TopKResponse Merge(const std::vector<v1::TopKResponse>& parts, int32_t fill,
                       bool lowest_first) {
  v1::TopKResponse merged = JoinStatuses(parts);
  const auto indices = [](const v1::TopKResponse& part) -> auto& { return part.indices(); };
  const auto values = [](const v1::TopKResponse& part) -> auto& { return part.values(); };
  if (auto joined = Join(parts, indices, merged, fill)) {
    *merged.mutable_indices() = *std::move(joined);
  }
  if (auto joined = Join(parts, values, merged, lowest_first ? kInfinity : -kInfinity)) {
    *merged.mutable_values() = *std::move(joined);
  }
  return merged;
}

v1::VerifyResponse Merge(const std::vector<v1::VerifyResponse>& parts) {
  v1::VerifyResponse merged = JoinStatuses(parts);
  for (const auto& part : parts) {
    merged.set_width(std::max(merged.width(), part.width()));
    merged.mutable_accepted()->MergeFrom(part.accepted());
  }
  JoinDraws(parts, 1, merged);
  return merged;
}

}  // namespace logitd::client
