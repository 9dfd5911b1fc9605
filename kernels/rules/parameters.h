// Resolves a row's scalar parameters and says which values are valid.
//
// Each `Fault` returns null, or a sentence that names the invalid parameter.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/rules/arrays.h"
#include "kernels/rules/number.h"

namespace logitd::rules {

struct Filters {
  float temperature;
  float top_p;
  float min_p;
  int64_t top_k;
  int64_t order;

  [[nodiscard]] LOGITD_RULE const char* Fault() const {
    if (!(temperature >= 0 && temperature <= FLT_MAX)) return "temperature must be finite and >= 0";
    if (top_k < -1) return "top_k must be >= -1";
    if (!(top_p >= 0 && top_p <= 1)) return "top_p must be in [0, 1]";
    if (!(min_p >= 0 && min_p <= 1)) return "min_p must be in [0, 1]";
    if (order < 0 || order > LOGITD_ORDER_TEMPERATURE_LAST) return "order is unknown";
    return nullptr;
  }

  [[nodiscard]] LOGITD_RULE bool IsGreedy() const { return temperature == 0 || top_k == 1; }
  [[nodiscard]] LOGITD_RULE bool HasTopK(int32_t vocabulary) const {
    return top_k > 0 && top_k < vocabulary;
  }
  [[nodiscard]] LOGITD_RULE bool HasTopP() const { return top_p < 1; }
  [[nodiscard]] LOGITD_RULE bool Truncates(int32_t vocabulary) const {
    return HasTopK(vocabulary) || HasTopP() || min_p > 0;
  }
};

LOGITD_RULE Filters FiltersFor(const LogitdShaping& shaping, int64_t row) {
  return {.temperature = ValueFor(shaping.temperature, row),
          .top_p = ValueFor(shaping.top_p, row),
          .min_p = ValueFor(shaping.min_p, row),
          .top_k = ValueFor(shaping.top_k, row),
          .order = ValueFor(shaping.order, row)};
}

struct Penalties {
  float repetition;
  float frequency;
  float presence;

  [[nodiscard]] LOGITD_RULE const char* Fault() const {
    if (!(repetition > 0 && repetition <= FLT_MAX)) {
      return "repetition_penalty must be finite and > 0";
    }
    if (!IsFinite(frequency)) return "frequency_penalty must be finite";
    if (!IsFinite(presence)) return "presence_penalty must be finite";
    return nullptr;
  }

  [[nodiscard]] LOGITD_RULE bool UsesPrompt() const { return repetition != 1; }
  [[nodiscard]] LOGITD_RULE bool UsesCounts() const { return frequency != 0 || presence != 0; }
};

LOGITD_RULE Penalties PenaltiesFor(const LogitdShaping& shaping, int64_t row) {
  return {.repetition = ValueFor(shaping.repetition_penalty, row),
          .frequency = ValueFor(shaping.frequency_penalty, row),
          .presence = ValueFor(shaping.presence_penalty, row)};
}

LOGITD_RULE const char* DrawsFault(int64_t n, int64_t draws) {
  return n >= 1 && n <= draws ? nullptr : "n must be from 1 to 1024, and fit the output";
}

// The optional outputs that a row asks for.
struct Wishes {
  int64_t logprobs;
  int64_t mode;
  int64_t entropy;
  int64_t kept_cap;

  [[nodiscard]] LOGITD_RULE const char* Fault(const LogitdDetails& details) const {
    if (logprobs < -1 || logprobs > details.top_width) {
      return "logprobs must be from 0 to 1024, and fit the output";
    }
    if (mode < 0 || mode > LOGITD_LOGPROBS_PROCESSED) return "logprob_mode is unknown";
    if (entropy < 0 || entropy > 1) return "entropy must be 0 or 1";
    if (kept_cap < -1 || kept_cap > details.kept_width) {
      return "kept_cap must be >= 0, and fit the output";
    }
    return nullptr;
  }
};

LOGITD_RULE Wishes WishesFor(const LogitdDetails& details, int64_t row) {
  return {.logprobs = ValueFor(details.logprobs, row),
          .mode = ValueFor(details.logprob_mode, row),
          .entropy = ValueFor(details.entropy, row),
          .kept_cap = ValueFor(details.kept_cap, row)};
}

// A row of the TopK operation.
struct Selection {
  int64_t k;
  int64_t length;
  bool has_threshold;
  float threshold;

  [[nodiscard]] LOGITD_RULE const char* Fault(const LogitdTopKCall& call) const {
    if (k < 0 || k > call.width) return "k must be from 0 to 65536, and fit the output";
    if (length < 0 || length > call.scores.columns) return "lengths must be from 0 to the columns";
    if (has_threshold && std::isnan(threshold)) return "threshold must not be NaN";
    return nullptr;
  }
};

// `sequence` indexes call.lengths: the row itself unless the call has repeats.
LOGITD_RULE Selection SelectionFor(const LogitdTopKCall& call, int64_t row, int64_t sequence) {
  return {.k = ValueFor(call.k, row),
          .length = call.lengths.data != nullptr ? At(call.lengths, sequence) : call.scores.columns,
          .has_threshold = call.has_threshold || HasOwn(call.threshold, row),
          .threshold = ValueFor(call.threshold, row)};
}

}  // namespace logitd::rules
