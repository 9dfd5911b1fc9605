// The filters. Each comes down to a cut: a token is kept if its score is at least the cut.
//
//   top-k cut: the highest score c with at least k tokens at or above c; kLowest if there is none.
//   top-p cut: the highest score c with at least TopPTarget of weight at or above c.
//
// A row's cut is the highest of these two and MinPCut. A greedy row's is its highest score.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/rules/number.h"
#include "kernels/rules/parameters.h"

namespace logitd::rules {

// The temperature at which top-p and min-p judge a row.
LOGITD_RULE float FilterTemperature(const Filters& filters) {
  return filters.order == LOGITD_ORDER_TEMPERATURE_LAST ? 1.0F : filters.temperature;
}

// How far below the highest score min-p reaches, as a number <= 0.
LOGITD_RULE double MinPReach(const Filters& filters) {
  if (filters.min_p == 0) return -kInfinity;
  return FilterTemperature(filters) * Log(filters.min_p);
}

LOGITD_RULE float MinPCut(double reach, float highest) {
  if (reach == -kInfinity) return kLowest;
  const auto cut = static_cast<float>(Max(highest + reach, static_cast<double>(kLowest)));
  return cut < highest && static_cast<double>(cut) - highest < reach ? NextAbove(cut) : cut;
}

LOGITD_RULE float MinPCut(const Filters& filters, float highest) {
  return MinPCut(MinPReach(filters), highest);
}

// Top-p takes its total weight from the tokens at or above this score.
LOGITD_RULE float TopPFloor(const Filters& filters, float top_k_cut, float min_p_cut) {
  if (filters.order == LOGITD_ORDER_JOINT) return kLowest;
  return filters.order == LOGITD_ORDER_MIN_P_FIRST ? Max(top_k_cut, min_p_cut) : top_k_cut;
}

// For top_p < 1. At least 1, so that the highest score is always kept.
LOGITD_RULE uint64_t TopPTarget(float top_p, uint64_t total_weight) {
  return Max<uint64_t>(static_cast<uint64_t>(ceil(top_p * static_cast<double>(total_weight))), 1);
}

}  // namespace logitd::rules
