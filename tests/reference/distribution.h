// The steps of one row, written for plainness: a full sort, and float64 after the scores.
// It shares no code with the back ends.
#pragma once

#include <cstdint>
#include <vector>

#include "tests/cases/batch.h"

namespace logitd::reference {

// z of step 4.
double LogWeight(float score, float highest, double temperature);

// softmax(scores / temperature) over the scores at or above a cut.
class Softmax {
 public:
  Softmax(const std::vector<float>& scores, double temperature, float cut);

  [[nodiscard]] double LogWeight(float score) const;
  [[nodiscard]] double Logprob(float score) const;
  [[nodiscard]] double log_total() const { return log_total_; }
  [[nodiscard]] double entropy() const { return entropy_; }

 private:
  double temperature_;
  float cut_;
  float highest_;
  double log_total_ = 0;
  double entropy_ = 0;
};

struct Distribution {
  LogitdRowStatus status = LOGITD_ROW_OK;
  std::vector<float> scores;  // After bias and penalties; -inf where a token is not allowed.
  bool greedy = false;
  double temperature = 1;  // 1 in a greedy row.
  // The filters keep the scores from some cut upwards. The tolerances of top-p and min-p leave
  // that cut anywhere between these two. A greedy row's is its highest score.
  float strict_cut = 0;
  float loose_cut = 0;
};

// Whether a row's or chain's own values are all valid. Its mask index is not among them.
bool HasValidValues(const cases::Batch& batch, const cases::Parameters& parameters);

Distribution Distribute(const cases::Batch& batch, int64_t logits_row,
                        const cases::Parameters& parameters);

}  // namespace logitd::reference
