#include "tests/cases/packed.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "tests/cases/random.h"
#include "tests/cases/rows.h"

namespace logitd::cases {
namespace {

// Fills the parts of arrays that a call must not look at.
constexpr int64_t kJunk = -77;

class Packer {
 public:
  Packer(const Batch& batch, Arena& arena)
      : batch_(batch), rows_(std::ssize(batch.rows)), arena_(arena), random_(batch.layout) {}

  LogitdSampleCall Sample() {
    const int64_t draws = std::max<int64_t>(1, Widest(&Parameters::n, LOGITD_MAX_DRAWS));
    return {.logits = Place(batch_.logits),
            .shaping = Shaping(),
            .seeding = Seeding(),
            .n = Integer(&Parameters::n),
            .draws = draws,
            .failed_token = batch_.failed_token,
            .details = Details(rows_, draws),
            .tokens = IntsOut(rows_ * draws),
            .statuses = Output<int32_t>(rows_)};
  }

  LogitdFilterCall Filter() {
    const Matrix& logits = batch_.logits;
    LogitdFilterCall call{.logits = Place(logits, batch_.in_place),
                          .shaping = Shaping(),
                          .values = batch_.values,
                          .statuses = Output<int32_t>(rows_)};
    if (batch_.in_place) {
      call.output = const_cast<void*>(call.logits.data);
      call.output_stride = logits.stride;
      return call;
    }
    const int64_t size = batch_.values == LOGITD_VALUES_PROCESSED ? 4 : SizeOf(logits.dtype);
    const int64_t lead = Slack();
    call.output_stride = logits.columns + Slack();
    call.output =
        arena_.Allocate((lead + (rows_ - 1) * call.output_stride + logits.columns) * size) +
        lead * size;
    return call;
  }

  LogitdTopKCall TopK() {
    const int64_t width = std::max<int64_t>(1, Widest(&Parameters::top_k, LOGITD_MAX_TOP_K));
    LogitdTopKCall call{.scores = Place(batch_.logits),
                        .k = Integer(&Parameters::top_k),
                        .width = width,
                        .sequences = std::ssize(batch_.repeats),
                        .fill = batch_.fill,
                        .lowest_first = batch_.lowest_first,
                        .sorted = batch_.sorted,
                        .indices = Output<int32_t>(rows_ * width),
                        .values = batch_.with_values ? Output<float>(rows_ * width) : nullptr,
                        .statuses = Output<int32_t>(rows_)};
    if (!batch_.lengths.empty()) call.lengths = Ints(batch_.lengths);
    if (!batch_.repeats.empty()) call.repeats = Ints(batch_.repeats);
    std::vector<float> thresholds;
    std::vector<uint8_t> present;
    for (const Parameters& row : batch_.rows) {
      thresholds.push_back(row.threshold.value_or(kNan));
      present.push_back(row.threshold.has_value());
    }
    if (std::ranges::count(thresholds, thresholds[0]) == rows_) {
      call.has_threshold = true;
      call.threshold.value = thresholds[0];
    } else if (std::ranges::count(present, 1) > 0) {
      call.threshold = {.rows = Input(thresholds), .present = Input(present)};
    }
    return call;
  }

  LogitdVerifyCall Verify() {
    const LogitdLists drafts = Lists(Column(&Parameters::drafts));
    const int64_t slots = rows_ * (drafts.max_length + 1);
    return {.logits = Place(batch_.logits),
            .chains = rows_,
            .draft_ids = drafts,
            .draft_probs = batch_.draft_probs ? Place(*batch_.draft_probs) : LogitdMatrix{},
            .shaping = Shaping(),
            .seeding = Seeding(),
            .details = Details(slots, 1),
            .tokens = IntsOut(slots),
            .accepted = Output<int32_t>(rows_),
            .statuses = Output<int32_t>(rows_)};
  }

 private:
  bool Vary() { return batch_.layout != 0 && random_.Chance(0.4F); }
  int64_t Slack() { return Vary() ? random_.Between(1, 3) : 0; }

  template <typename T>
  T* Output(int64_t count) {
    return reinterpret_cast<T*>(arena_.Allocate(count * sizeof(T)));
  }

  template <typename T>
  const T* Input(const std::vector<T>& values) {
    T* placed = Output<T>(std::ssize(values));
    if (!values.empty()) arena_.CopyIn(placed, values.data(), values.size() * sizeof(T));
    return placed;
  }

  LogitdInts Ints(const Ids& values) {
    const auto fits = [](int64_t value) { return value == static_cast<int32_t>(value); };
    if (Vary() || !std::ranges::all_of(values, fits)) return {Input(values), true};
    return {Input(std::vector<int32_t>(values.begin(), values.end())), false};
  }

  LogitdIntsOut IntsOut(int64_t count) {
    if (Vary()) return {Output<int64_t>(count), true};
    return {Output<int32_t>(count), false};
  }

  LogitdMatrix Place(const Matrix& matrix, bool copy = false) {
    LogitdMatrix view = matrix.View();
    if (matrix.borrowed || matrix.rows == 0 || !(copy || arena_.OnDevice())) return view;
    const size_t lead = reinterpret_cast<uintptr_t>(matrix.data) % 16;
    std::byte* placed = arena_.Allocate(lead + matrix.Bytes()) + lead;
    arena_.CopyIn(placed, matrix.data, matrix.Bytes());
    view.data = placed;
    return view;
  }

  template <typename T>
  std::vector<T> Column(T Parameters::*field) {
    std::vector<T> values;
    values.reserve(rows_);
    for (const Parameters& row : batch_.rows) values.push_back(row.*field);
    return values;
  }

  // Rows that ask for more than `limit` are faults, and do not widen the output.
  int64_t Widest(int64_t Parameters::*field, int64_t limit) {
    int64_t widest = -1;
    for (const Parameters& row : batch_.rows) {
      if (row.*field <= limit) widest = std::max(widest, row.*field);
    }
    return widest;
  }

  template <typename Packed, typename T, typename PlaceRows>
  Packed Parameter(T Parameters::*field, T junk, PlaceRows place) {
    std::vector<T> values = Column(field);
    const T first = values[0];
    const T unused = Parameters{}.*field;
    if (std::ranges::count(values, first) == rows_) {
      if (first == unused || !Vary()) return {.value = first};
      if (Vary()) return {.value = unused, .rows = place(std::vector{first}), .indirect = true};
    }
    if (!Vary()) return {.value = unused, .rows = place(values)};
    std::vector<uint8_t> present;
    for (T& value : values) {
      present.push_back(value != first);
      if (value == first) value = junk;
    }
    return {.value = first, .rows = place(values), .present = Input(present)};
  }

  LogitdReal Real(float Parameters::*field) {
    return Parameter<LogitdReal>(field, kNan, [&](const auto& values) { return Input(values); });
  }

  LogitdInteger Integer(int64_t Parameters::*field) {
    return Parameter<LogitdInteger>(field, kJunk, [&](const Ids& values) { return Ints(values); });
  }

  LogitdInteger Coordinate(uint64_t shared, std::optional<uint64_t> Parameters::*field) {
    Ids values;
    std::vector<uint8_t> present;
    for (const Parameters& row : batch_.rows) {
      values.push_back(static_cast<int64_t>((row.*field).value_or(kJunk)));
      present.push_back((row.*field).has_value());
    }
    const auto value = static_cast<int64_t>(shared);
    const int64_t own = std::ranges::count(present, 1);
    if (own > 0) return {value, Ints(values), own == rows_ ? nullptr : Input(present)};
    if (Vary()) return {.rows = Ints({value}), .indirect = true};
    return {.value = value};
  }

  LogitdSeeding Seeding() {
    return {Coordinate(batch_.seed, &Parameters::seed),
            Coordinate(batch_.offset, &Parameters::offset),
            Coordinate(batch_.stream, &Parameters::stream)};
  }

  // Lays out a list for each row, or one for all, as `lists` describes; returns the flat array.
  template <typename T>
  std::vector<T> Flatten(const std::vector<std::vector<T>>& rows, T junk, LogitdLists& lists) {
    Ids lengths;
    for (const auto& row : rows) lengths.push_back(std::ssize(row));
    lists.given = true;
    lists.max_length = std::ranges::max(lengths);
    const bool ragged = std::ranges::min(lengths) < lists.max_length;
    if (ragged) lists.lengths = Ints(lengths);
    std::vector<T> flat;
    if (std::ranges::count(rows, rows[0]) == std::ssize(rows)) {
      flat = rows[0];
    } else if (ragged == Vary()) {
      lists.row_stride = lists.max_length + Slack();
      flat.assign(rows.size() * lists.row_stride, junk);
      for (size_t i = 0; i < rows.size(); ++i) {
        std::ranges::copy(rows[i], flat.begin() + i * lists.row_stride);
      }
    } else {
      Ids starts;
      for (const auto& row : rows) {
        flat.insert(flat.end(), Slack(), junk);
        starts.push_back(std::ssize(flat));
        flat.insert(flat.end(), row.begin(), row.end());
      }
      lists.starts = Ints(starts);
    }
    lists.size = std::ssize(flat);
    return flat;
  }

  LogitdLists Lists(const std::vector<Ids>& rows) {
    LogitdLists lists;
    lists.ids = Ints(Flatten(rows, kJunk, lists));
    return lists;
  }

  LogitdLists ListsIfAny(const std::vector<Ids>& rows) {
    return std::ranges::all_of(rows, &Ids::empty) ? LogitdLists{} : Lists(rows);
  }

  // Lists whose IDs each come with a bias or a count.
  template <typename T>
  LogitdLists Pairs(const std::vector<std::vector<std::pair<int64_t, T>>>& rows) {
    LogitdLists lists;
    if (std::ranges::all_of(rows, [](const auto& row) { return row.empty(); })) return lists;
    Ids ids;
    std::vector<T> values;
    for (const auto& [id, value] : Flatten(rows, std::pair<int64_t, T>{kJunk, kJunk}, lists)) {
      ids.push_back(id);
      values.push_back(value);
    }
    lists.ids = Ints(ids);
    if constexpr (std::is_same_v<T, float>) {
      lists.biases = Input(values);
    } else {
      lists.counts = Ints(values);
    }
    return lists;
  }

  LogitdLists Allowed() {
    std::vector<Ids> rows;
    std::vector<uint8_t> present;
    for (const Parameters& row : batch_.rows) {
      rows.push_back(row.allowed.value_or(Ids{}));
      present.push_back(row.allowed.has_value());
    }
    const int64_t own = std::ranges::count(present, 1);
    if (own == 0) return {};
    LogitdLists lists = Lists(rows);
    if (own < rows_) lists.present = Input(present);
    return lists;
  }

  LogitdLists History() {
    if (!Vary()) return ListsIfAny(Column(&Parameters::output));
    std::vector<std::vector<std::pair<int64_t, int64_t>>> rows;
    for (const Parameters& row : batch_.rows) {
      std::map<int64_t, int64_t> counts;
      for (const int64_t id : row.output) ++counts[id];
      rows.emplace_back(counts.begin(), counts.end());
    }
    return Pairs(rows);
  }

  LogitdBitmask Bitmask(const std::vector<std::vector<int32_t>>& masks, const Ids& index) {
    if (masks.empty()) return {};
    const int64_t width = std::ssize(masks[0]);
    const int64_t gap = Slack();
    std::vector<int32_t> words;
    for (const auto& mask : masks) {
      if (!words.empty()) words.insert(words.end(), gap, -1);
      words.insert(words.end(), mask.begin(), mask.end());
    }
    return {Input(words), std::ssize(masks), width, width + gap,
            index.empty() ? LogitdInts{} : Ints(index)};
  }

  // Moves about half of each prompt's valid IDs into a mask.
  LogitdBitmask PromptMask(std::vector<Ids>& prompts) {
    const int64_t vocabulary = batch_.Vocabulary();
    std::vector<std::vector<int32_t>> masks;
    for (Ids& prompt : prompts) {
      const auto moved = std::partition(prompt.begin(), prompt.end(), [&](int64_t id) {
        return id < 0 || id >= vocabulary || id % 2 == 0;
      });
      masks.push_back(MaskOf((vocabulary + 31) / 32, {moved, prompt.end()}));
      prompt.erase(moved, prompt.end());
    }
    return Bitmask(masks, {});
  }

  LogitdShaping Shaping() {
    LogitdShaping shaping{
        .vocab_size = batch_.vocab_size,
        .bitmask = Bitmask(batch_.masks, batch_.mask_index),
        .temperature = Real(&Parameters::temperature),
        .top_k = Integer(&Parameters::top_k),
        .top_p = Real(&Parameters::top_p),
        .min_p = Real(&Parameters::min_p),
        .order = Integer(&Parameters::order),
        .repetition_penalty = Real(&Parameters::repetition_penalty),
        .frequency_penalty = Real(&Parameters::frequency_penalty),
        .presence_penalty = Real(&Parameters::presence_penalty),
        .allowed_token_ids = {batch_.allowed ? Lists({*batch_.allowed}) : LogitdLists{}, Allowed()},
        .banned_token_ids = {ListsIfAny({batch_.banned}), ListsIfAny(Column(&Parameters::banned))},
        .logit_bias = {Pairs<float>({batch_.bias}), Pairs(Column(&Parameters::bias))},
        .output_ids = History()};
    std::vector<Ids> prompts = Column(&Parameters::prompt);
    if (!std::ranges::all_of(prompts, &Ids::empty) && Vary()) {
      shaping.prompt_mask = PromptMask(prompts);
    }
    shaping.prompt_ids = ListsIfAny(prompts);
    return shaping;
  }

  LogitdDetails Details(int64_t slots, int64_t draws) {
    LogitdDetails details{.logprobs = Integer(&Parameters::logprobs),
                          .logprob_mode = Integer(&Parameters::logprob_mode),
                          .logprob_token_ids = ListsIfAny(Column(&Parameters::named)),
                          .entropy = Integer(&Parameters::entropy),
                          .kept_cap = Integer(&Parameters::kept_cap)};
    const int64_t top = Widest(&Parameters::logprobs, LOGITD_MAX_TOP_LOGPROBS);
    if (top >= 0) {
      details.token_logprobs = Output<float>(slots * draws);
      details.ranks = Output<int32_t>(slots * draws);
    }
    if (top > 0) {
      details.top_width = top;
      details.top_ids = IntsOut(slots * top);
      details.top_logprobs = Output<float>(slots * top);
    }
    if (details.logprob_token_ids.given) {
      details.named_logprobs = Output<float>(slots * details.logprob_token_ids.max_length);
    }
    if (Widest(&Parameters::entropy, 1) > 0) details.entropies = Output<float>(slots);
    const int64_t kept = Widest(&Parameters::kept_cap, LOGITD_MAX_COLUMNS);
    if (kept >= 0) details.kept_sizes = Output<int32_t>(slots);
    if (kept > 0) {
      details.kept_width = kept;
      details.kept_ids = Output<int32_t>(slots * kept);
    }
    return details;
  }

  const Batch& batch_;
  int64_t rows_;
  Arena& arena_;
  Random random_;
};

}  // namespace

std::byte* Arena::Allocate(size_t bytes) {
  std::byte* block = blocks_.emplace_back(new std::byte[bytes]).get();
  std::memset(block, kPoison, bytes);
  return block;
}

void Arena::CopyIn(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }
void Arena::CopyOut(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }

Call Pack(const Batch& batch, Arena& arena) {
  Packer packer(batch, arena);
  if (batch.operation == Operation::kSample) return packer.Sample();
  if (batch.operation == Operation::kFilter) return packer.Filter();
  if (batch.operation == Operation::kTopK) return packer.TopK();
  return packer.Verify();
}

}  // namespace logitd::cases
