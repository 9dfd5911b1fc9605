#pragma once

#include <cstdint>
#include <optional>

#include "kernels/cpu/drawer.h"
#include "kernels/cpu/editor.h"
#include "kernels/cpu/row.h"
#include "kernels/cpu/selector.h"
#include "kernels/rules/parameters.h"

namespace logitd::cpu {

// What one row of logits becomes under its parameters. Sample, Filter and Verify all work on this.
// The cut and the total weight are computed only when something needs them.
class Distribution {
 public:
  // The position's parameters must have been checked. The rest needs a status of OK.
  LogitdRowStatus Load(const Position& at) { return Open(at) ? Read() : LOGITD_ROW_INVALID; }

  // The two halves of Load.
  bool Open(const Position& at);
  LogitdRowStatus Read();

  [[nodiscard]] const Row& row() const { return row_; }
  [[nodiscard]] const rules::Filters& filters() const { return filters_; }
  [[nodiscard]] const rules::Scale& scale() const { return scale_; }
  Selector& selector() { return selector_; }

  float Cut();
  uint64_t KeptWeight();
  double Probability(int32_t token);

  // -1 only if the logits have changed since Load.
  int32_t Draw(const rules::Noise& noise);

  // Draws from max(p - q, 0). Nothing if a q is invalid.
  std::optional<int32_t> DrawResidual(const rules::Noise& noise, const Row::Source& q);

 private:
  [[nodiscard]] float MinPCut() const;
  int32_t DrawAfterCut(const rules::Noise& noise);
  // These find the exact cut only in the rare case that nothing else can tell.
  int32_t DrawBeforeTopK(const rules::Noise& noise);
  int32_t DrawBeforeTopP(const rules::Noise& noise);

  Row row_;
  rules::Filters filters_ = {};
  double min_p_reach_ = -rules::kInfinity;  // Of filters_.
  rules::Scale scale_ = {};
  std::optional<float> cut_;
  std::optional<uint64_t> kept_weight_;
  Editor editor_;
  Selector selector_;
  Drawer drawer_;
  Row other_row_;
  Scratch<float> residuals_;
};

}  // namespace logitd::cpu
