#include "kernels/cpu/selector.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

#include "kernels/rules/cuts.h"

namespace logitd::cpu {
namespace {

constexpr int32_t kRowSamples = 1024;
// A shorter row is gathered whole sooner than a sample of it could narrow it down.
constexpr int32_t kLongRow = 8 * kRowSamples;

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
    if (std::is_same_v<Measure, ByCount> && scores.size() <= loops.few) {
      return loops.kth_of_few(scores, static_cast<int32_t>(target));
    }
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

std::span<const float> Selector::Sample(const Row& row) {
  float* samples = scores_.Reserve(kRowSamples);
  for (int64_t i = 0; i < kRowSamples; ++i) {
    samples[i] = row.ScoreAt(static_cast<int32_t>(i * row.scores().length / kRowSamples));
  }
  // NaN here means logits that have changed, or a raw row's that count as -inf.
  std::replace_if(
      samples, samples + kRowSamples, [](float x) { return std::isnan(x); }, -rules::kInfinity);
  return {samples, kRowSamples};
}

// A score that probably has somewhat more than k tokens at or above it.
float Selector::SampledBound(const Row& row, int32_t k) {
  const int32_t length = row.scores().length;
  if (length < kLongRow) return -rules::kInfinity;
  const double expected = static_cast<double>(k) * kRowSamples / length;
  const auto rank = static_cast<int32_t>(expected + 3 * std::sqrt(expected) + 3);
  if (rank > kRowSamples / 2) return -rules::kInfinity;
  return Select(row.loops(), Sample(row), rank, ByCount());
}

// A score with at least k <= 64 tokens at or above it. The groups' maxima give a close one where
// high scores are scattered, and the maxima by position within the best groups where they are not.
float Selector::FoldedBound(const Row& row, int32_t k) {
  const float by_group = Select(row.loops(), row.maxima(), k, ByCount());
  float* maxima = scores_.Reserve(kGroupSize);
  row.loops().fold_groups(row.scores(), std::nextafter(by_group, rules::kInfinity), maxima);
  return std::max(by_group, Select(row.loops(), {maxima, kGroupSize}, k, ByCount()));
}

// The r-th highest group maximum has at least r tokens at or above it, and up to 64 times as many
// where the high scores sit together. So a low rank goes first, and its yield sets the next.
Selector::Kth Selector::KthHighest(const Row& row, int32_t k, float floor) {
  const Loops& loops = row.loops();
  constexpr int32_t kLeastGroups = 16;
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

  const double groups = row.scores().groups;
  if (k <= kGroupSize && groups >= kLeastGroups && suffices(FoldedBound(row, k))) return *kth;

  // If high scores are scattered, a share s of the groups holds -ln(1 - s) of them for each group.
  const auto next_rank = [&](int32_t rank) {
    const double wanted = (k + 4 * std::sqrt(k)) / std::max(size_, 1);
    const double share = 1 - std::pow(1 - rank / groups, std::max(wanted, 1.25));
    return static_cast<int32_t>(share * groups) + 2;
  };
  for (int32_t rank = k / 16 + 1; rank < 0.97 * groups && groups >= kLeastGroups;) {
    if (suffices(Select(loops, row.maxima(), rank, ByCount()))) return *kth;
    if (rank == k) break;
    rank = std::min(next_rank(rank), k);
  }
  if (!suffices(SampledBound(row, k))) suffices(floor);
  return *kth;
}

// Real rows mostly keep a few tokens, whose weights differ by more than a rough weight of the
// others can be wrong. The exact total is then not needed.
float Selector::TopPCut(const Row& row, float temperature, float top_p, float floor, float least) {
  constexpr float kHeadNats = 12;
  constexpr float kFlatNats = 4;
  constexpr double kNegligible = 1e-4;  // Of the top weight.
  const Loops& loops = row.loops();
  const Scores& scores = row.scores();
  const rules::Scale scale(row.highest(), temperature);
  const ByWeight by_weight = {loops, scale};
  RoughSetting rough = {.highest = row.highest(), .temperature = temperature, .floor = floor};

  float head = floor;
  if (scores.length >= kLongRow && rough.IsInRange()) {
    head = std::max({least, row.highest() - kHeadNats * temperature,
                     Select(loops, row.maxima(), scores.groups / 8, ByCount())});
  }
  Gather(row, head);
  const uint64_t head_weight = by_weight.Of(candidates());
  const auto cut_for = [&](uint64_t total) {
    return Select(loops, candidates(), rules::TopPTarget(top_p, total), by_weight);
  };
  if (head <= floor) return cut_for(head_weight);

  rough.score = std::nextafter(head, -rules::kInfinity);
  // A head this shallow means a flat row, whose cut no estimate will settle.
  rough.fine = head < row.highest() - kFlatNats * temperature;
  // Groups too light to matter are left out, and counted at their most.
  const double lightest = kNegligible / scores.length;
  const float low = rules::MinPCut(temperature * std::log(lightest), row.highest());
  const RoughWeights weights =
      loops.weigh_roughly(scores, rough, std::max(low, floor), rules::kInfinity);
  constexpr auto kUnit = static_cast<double>(rules::kTopWeight);
  const double tail = weights.rest * kUnit;
  // Rounding moves each exact weight by less than 1.
  const double most_tail = tail + 1.01 * kNegligible * kUnit + scores.length;
  const uint64_t least_total =
      head_weight + static_cast<uint64_t>(std::max(tail / weights.error - scores.length, 0.0));
  if (head == least && head_weight < rules::TopPTarget(top_p, least_total)) return least;
  if (most_tail + static_cast<double>(head_weight) < 0x1p63) {
    const uint64_t most_target =
        rules::TopPTarget(top_p, head_weight + static_cast<uint64_t>(most_tail));
    if (head_weight >= most_target) {
      const float cut = cut_for(least_total);
      if (loops.weigh_array(candidates(), scale, cut) >= most_target) return cut;
      return cut_for(loops.weigh(scores, scale, floor));
    }
  }
  return DeepTopPCut(row, scale, top_p, floor,
                     static_cast<double>(head_weight) + tail / std::sqrt(weights.error));
}

// What top-p drops is many light tokens, so a sample tells well where they end. One exact pass
// then weighs the row and gathers the scores around there.
float Selector::DeepTopPCut(const Row& row, const rules::Scale& scale, float top_p, float floor,
                            double rough_total) {
  const Loops& loops = row.loops();
  const ByWeight by_weight = {loops, scale};
  const std::span<const float> samples = Sample(row);
  const double dropped = (1 - top_p) * rough_total * kRowSamples / row.scores().length;
  const double kept = static_cast<double>(loops.weigh_array(samples, scale, floor)) - dropped;
  const float guess = Select(loops, samples, static_cast<uint64_t>(std::max(kept, 1.0)), by_weight);
  const auto rank = static_cast<double>(
      std::ranges::count_if(samples, [&](float score) { return score > guess; }));
  const double margin = 1.5 * std::sqrt(rank) + 4;
  const auto at_rank = [&](double r) {
    return r < 1 ? rules::kInfinity : Select(loops, samples, static_cast<uint64_t>(r), ByCount());
  };
  float low = std::max(at_rank(rank + margin), floor);
  float high = std::max(at_rank(rank - margin), low);

  float* band = scores_.Reserve(row.scores().groups * kGroupSize);
  for (int attempt = 0; attempt < 2; ++attempt) {
    const BandWeights weights = loops.weigh_around(row.scores(), scale, floor, low, high, band);
    const uint64_t target = rules::TopPTarget(top_p, weights.total);
    if (weights.above >= target) {
      low = std::exchange(high, rules::kInfinity);
      continue;
    }
    const float cut =
        Select(loops, {band, static_cast<size_t>(weights.size)}, target - weights.above, by_weight);
    if (cut >= low) return cut;
    high = std::exchange(low, floor);
  }
  return -rules::kInfinity;  // Only if the logits have changed.
}

Selector::TopKResult Selector::TopKCut(const Row& row, const rules::Filters& filters) {
  constexpr int32_t kLongestList = 4 * kGroupSize;
  if (!filters.HasTopK(row.scores().length)) return {rules::kLowest, row};
  const Kth kth = KthHighest(row, static_cast<int32_t>(filters.top_k), rules::kLowest);
  if (!kth.has_all_ties || size_ > kLongestList) return {kth.score, row};
  list_.OpenList(row, {scores_.data(), ids_.data()}, size_);
  list_.Summarize();
  return {kth.score, list_};
}

float Selector::TopKBound(const Row& row, int32_t k) {
  if (k > row.scores().groups) return rules::kLowest;
  return std::max(rules::kLowest, Select(row.loops(), row.maxima(), k, ByCount()));
}

float Selector::Cut(const Row& row, const rules::Filters& filters, float min_p_cut) {
  if (filters.IsGreedy()) return row.highest();
  const Loops& loops = row.loops();
  Kth kth = {.score = rules::kLowest, .has_all_ties = false};
  if (filters.HasTopK(row.scores().length)) {
    kth = KthHighest(row, static_cast<int32_t>(filters.top_k), rules::kLowest);
  }
  const float cut = std::max(kth.score, min_p_cut);
  if (!filters.HasTopP() || cut >= row.highest()) return cut;

  const float temperature = rules::FilterTemperature(filters);
  const float floor = rules::TopPFloor(filters, kth.score, min_p_cut);
  if (!kth.has_all_ties || floor < kth.score) {
    return std::max(cut, TopPCut(row, temperature, filters.top_p, floor, cut));
  }
  const rules::Scale scale(row.highest(), temperature);
  const uint64_t target =
      rules::TopPTarget(filters.top_p, loops.weigh_array(candidates(), scale, floor));
  return std::max(cut, Select(loops, candidates(), target, ByWeight{loops, scale}));
}

std::span<const int32_t> Selector::AtLeast(const Row& row, float floor) {
  Gather(row, floor);
  return {ids_.data(), static_cast<size_t>(size_)};
}

std::span<const uint64_t> Selector::Top(const Row& row, int32_t k, float floor, bool sorted) {
  if (k == 0) return {};
  const float cut = KthHighest(row, k, floor).score;
  // Fewer than k are above the cut, unless the logits have changed.
  uint64_t* keys = keys_.Reserve(size_);
  int32_t* ties = ties_.Reserve(size_);
  int32_t tie_count = 0;
  int32_t size = std::min(
      k, row.loops().keys_above({scores_.data(), ids_.data()}, size_, cut, ties, tie_count, keys));
  if (sorted) sorter_(keys, size, hwy::SortDescending());
  for (int32_t i = 0; i < tie_count && size < k; ++i) keys[size++] = rules::RankKey(cut, ties[i]);
  return {keys, static_cast<size_t>(size)};
}

}  // namespace logitd::cpu
