#pragma once

#include <cstdint>
#include <span>

#include "hwy/contrib/sort/vqsort.h"
#include "kernels/cpu/row.h"
#include "kernels/cpu/scratch.h"
#include "kernels/rules/parameters.h"

namespace logitd::cpu {

// Finds exact cuts, and the tokens above them, without sorting a row. A returned span or row lasts
// until the next call.
class Selector {
 public:
  // The lowest score that the filters keep.
  float Cut(const Row& row, const rules::Filters& filters, float min_p_cut);

  struct TopKResult {
    float cut;
    const Row& row;  // With every token that reaches the cut: a list if they are few.
  };
  TopKResult TopKCut(const Row& row, const rules::Filters& filters);
  // A score at most as high as top-k's cut, that takes only the maxima to find.
  float TopKBound(const Row& row, int32_t k);

  // The tokens at or above the floor, ascending.
  std::span<const int32_t> AtLeast(const Row& row, float floor);

  // The rules::RankKey of the k best tokens at or above the floor, or of all if there are fewer.
  std::span<const uint64_t> Top(const Row& row, int32_t k, float floor, bool sorted);

 private:
  struct Kth {
    float score;
    bool has_all_ties;
  };

  // Leaves at least the k best tokens as candidates. With fewer than k, the score is the floor.
  Kth KthHighest(const Row& row, int32_t k, float floor);
  float FoldedBound(const Row& row, int32_t k);
  float SampledBound(const Row& row, int32_t k);
  // Evenly spaced scores of the row. They take the candidates' place.
  std::span<const float> Sample(const Row& row);
  // Over the scores at or above the floor. A cut below `least` may come back as any such score.
  float TopPCut(const Row& row, float temperature, float top_p, float floor, float least);
  float DeepTopPCut(const Row& row, const rules::Scale& scale, float top_p, float floor,
                    double rough_total);
  void Gather(const Row& row, float floor, int32_t enough = INT32_MAX);

  // The highest score with at least `target` of the measure at or above it, or else -inf.
  template <typename Measure>
  float Select(const Loops& loops, std::span<const float> scores, uint64_t target, Measure measure);

  [[nodiscard]] std::span<const float> candidates() const {
    return {scores_.data(), static_cast<size_t>(size_)};
  }

  int32_t size_ = 0;
  Scratch<float> scores_;
  Scratch<int32_t> ids_;
  Scratch<float> higher_;
  Scratch<float> lower_;
  Scratch<uint64_t> keys_;
  Scratch<int32_t> ties_;
  Row list_;  // Of the candidates.
  hwy::Sorter sorter_;
};

}  // namespace logitd::cpu
