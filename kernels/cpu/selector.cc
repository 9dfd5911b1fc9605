#include "kernels/cpu/selector.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <optional>

#include "kernels/rules/cuts.h"

namespace logitd::cpu {
namespace {

struct ByCount {
  static uint64_t Of(std::span<const float> scores) { return scores.size(); }
  static uint64_t Of(float /*score*/) { return 1; }
  // The share of the scores that is expected above the cut.
  static double Share(uint64_t target, size_t size) {
    return static_cast<double>(target) / static_cast<double>(size);
  }
};

struct ByWeight {
  const Loops& loops;
  const rules::Scale& scale;

  [[nodiscard]] uint64_t Of(std::span<const float> scores) const {
    return loops.weigh_array(scores, scale, rules::kLowest);
  }
  [[nodiscard]] uint64_t Of(float score) const {
    return Of({std::array<float, kSlack>{score}.data(), 1});
  }
  static double Share(uint64_t /*target*/, size_t /*size*/) { return 0.5; }
};

// A sampled score near the cut, a little toward the middle so that the cut is in the smaller part.
float SampledPivot(std::span<const float> scores, double share) {
  constexpr size_t kSamples = 15;
  const size_t size = scores.size();
  if (size < 32 * kSamples) {
    const float a = scores[size / 4];
    const float b = scores[size / 2];
    const float c = scores[size * 3 / 4];
    if (share < 0.2) return std::max({a, b, c});
    if (share > 0.8) return std::min({a, b, c});
    return std::max(std::min(a, b), std::min(std::max(a, b), c));
  }
  std::array<float, kSamples> samples;
  for (size_t i = 0; i < kSamples; ++i) samples[i] = scores[(2 * i + 1) * size / (2 * kSamples)];
  auto* pivot = samples.begin() + std::lround(1 + std::min(share, 1.0) * (kSamples - 3));
  std::nth_element(samples.begin(), pivot, samples.end(), std::greater());
  return *pivot;
}

}  // namespace

template <typename Measure>
float Selector::Select(const Loops& loops, std::span<const float> scores, uint64_t target,
                       Measure measure) {
  // Past this round, pivots halve the range of keys instead, which no input can make slow.
  constexpr int kSampledRounds = 24;
  float* higher = higher_.Reserve(scores.size());
  float* lower = lower_.Reserve(scores.size());
  uint32_t low_key = rules::OrderKey(-rules::kInfinity);
  uint32_t high_key = rules::OrderKey(rules::kInfinity);
  for (int round = 0; !scores.empty(); ++round) {
    const float pivot = round < kSampledRounds
                            ? SampledPivot(scores, Measure::Share(target, scores.size()))
                            : rules::FromOrderKey(low_key + (high_key - low_key) / 2);
    const SplitSizes sizes = loops.split(scores, pivot, higher, lower);
    const size_t ties = scores.size() - sizes.higher - sizes.lower;
    scores = {higher, static_cast<size_t>(sizes.higher)};
    const uint64_t above = measure.Of(scores);
    if (above >= target) {
      low_key = rules::OrderKey(pivot) + 1;
      continue;
    }
    const uint64_t reached = above + ties * measure.Of(pivot);
    if (reached >= target) return pivot;
    target -= reached;
    scores = {lower, static_cast<size_t>(sizes.lower)};
    high_key = std::min(high_key, rules::OrderKey(pivot)) - 1;
  }
  return -rules::kInfinity;
}

void Selector::Gather(const Row& row, float floor, int32_t enough) {
  const int32_t capacity = row.scores().groups * kGroupSize;
  size_ = row.loops().gather(row.scores(), floor, enough,
                             {scores_.Reserve(capacity), ids_.Reserve(capacity)});
}

// A score that probably has somewhat more than k tokens at or above it.
float Selector::SampledBound(const Row& row, int32_t k) {
  constexpr int32_t kSamples = 1024;
  const int32_t length = row.scores().length;
  if (length < 8 * kSamples) return -rules::kInfinity;
  const double expected = static_cast<double>(k) * kSamples / length;
  const auto rank = static_cast<int32_t>(expected + 3 * std::sqrt(expected) + 3);
  if (rank > kSamples / 2) return -rules::kInfinity;
  float* samples = scores_.Reserve(kSamples);
  for (int64_t i = 0; i < kSamples; ++i) {
    samples[i] = row.Score(static_cast<int32_t>(i * length / kSamples));
  }
  return Select(row.loops(), {samples, kSamples}, rank, ByCount());
}

// The r-th highest group maximum has at least r tokens at or above it, and up to 64 times as many
// where the high scores sit together. So a low rank goes first, and its yield sets the next.
Selector::Kth Selector::KthHighest(const Row& row, int32_t k, float floor) {
  const Loops& loops = row.loops();
  const int32_t enough = 2 * k + kGroupSize;
  std::optional<Kth> kth;
  const auto suffices = [&](float bound) {
    bound = rules::Max(bound, floor);
    Gather(row, bound, enough);
    if (size_ >= k) {
      const float score = Select(loops, candidates(), k, ByCount());
      kth = {.score = score, .has_all_ties = score > bound || size_ < enough};
    } else if (bound == floor) {
      kth = {.score = floor, .has_all_ties = true};
    }
    return kth.has_value();
  };

  for (int64_t rank = k / 16 + 1; rank <= std::min(k, row.scores().groups);) {
    if (suffices(Select(loops, row.maxima(), rank, ByCount()))) return *kth;
    const int64_t next = std::max(2 * rank, rank * k / std::max(size_, 1) * 5 / 4);
    rank = rank < k ? std::min<int64_t>(next, k) : next;
  }
  if (!suffices(SampledBound(row, k))) suffices(floor);
  return *kth;
}

void Selector::GatherWeight(const Row& row, const rules::Scale& scale, float temperature,
                            uint64_t target, uint64_t total) {
  // Tokens this light cannot add up to the weight that top-p drops.
  const double light = static_cast<double>(total - target) / row.scores().length /
                       static_cast<double>(rules::kTopWeight);
  const auto guess = static_cast<float>(row.highest() + temperature * std::log(light));
  const Loops& loops = row.loops();
  const ByWeight measure = {loops, scale};
  Gather(row, std::max({rules::kLowest, Select(loops, row.maxima(), target, measure), guess}));
  if (measure.Of(candidates()) < target) Gather(row, rules::kLowest);
}

float Selector::Cut(const Row& row, const rules::Filters& filters) {
  if (filters.IsGreedy()) return row.highest();
  const Loops& loops = row.loops();
  const float min_p_cut = rules::MinPCut(filters, row.highest());
  const bool has_top_k = filters.HasTopK(row.scores().length);
  Kth kth = {.score = rules::kLowest, .has_all_ties = false};
  if (has_top_k) kth = KthHighest(row, static_cast<int32_t>(filters.top_k), rules::kLowest);
  const float cut = std::max(kth.score, min_p_cut);
  if (!filters.HasTopP() || cut >= row.highest()) return cut;

  const float temperature = rules::FilterTemperature(filters);
  const rules::Scale scale(row.highest(), temperature);
  const float floor = rules::TopPFloor(filters, kth.score, min_p_cut);
  const uint64_t total = kth.has_all_ties && floor >= kth.score
                             ? loops.weigh_array(candidates(), scale, floor)
                             : loops.weigh(row.scores(), scale, floor);
  const uint64_t target = rules::TopPTarget(filters.top_p, total);
  // A top-p cut below the other two has no effect, so candidates above those suffice.
  if (!has_top_k && cut > rules::kLowest) Gather(row, cut);
  if (!has_top_k && cut <= rules::kLowest) GatherWeight(row, scale, temperature, target, total);
  return std::max(cut, Select(loops, candidates(), target, ByWeight{loops, scale}));
}

std::span<const int32_t> Selector::AtLeast(const Row& row, float floor) {
  Gather(row, floor);
  return {ids_.data(), static_cast<size_t>(size_)};
}

std::span<const uint64_t> Selector::Top(const Row& row, int32_t k, float floor, bool sorted) {
  if (k == 0) return {};
  const float cut = KthHighest(row, k, floor).score;
  uint64_t* keys = keys_.Reserve(k);
  size_t size = 0;
  for (int32_t i = 0; i < size_; ++i) {
    keys[size] = rules::RankKey(scores_[i], ids_[i]);
    size += scores_[i] > cut ? 1 : 0;
  }
  if (sorted) sorter_(keys, size, hwy::SortDescending());
  for (int32_t i = 0; i < size_ && size < static_cast<size_t>(k); ++i) {
    if (scores_[i] == cut) keys[size++] = rules::RankKey(cut, ids_[i]);
  }
  return {keys, size};
}

}  // namespace logitd::cpu
