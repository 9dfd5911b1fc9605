#include "tests/cases/random_batch.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

#include "tests/cases/random.h"
#include "tests/cases/rows.h"

namespace logitd::cases {
namespace {

class Generator {
 public:
  Generator(Operation operation, const Matrix& logits, uint64_t seed)
      : random_(seed), batch_(BatchOf(operation, logits)) {
    batch_.layout = random_.Bits();
    if (operation != Operation::kTopK && random_.Chance(0.3F)) {
      batch_.vocab_size = logits.columns + 1 - random_.AnySize(logits.columns);
    }
    vocabulary_ = batch_.Vocabulary();
  }

  Batch Generate() && {
    const Operation operation = batch_.operation;
    if (operation == Operation::kTopK) {
      AddSelection();
      return std::move(batch_);
    }
    if (operation == Operation::kVerify) AddChains();
    AddFilters();
    if (random_.Chance(0.4F)) AddMasks();
    if (random_.Chance(0.45F)) AddEdits();
    if (operation == Operation::kFilter) {
      AddFilterOutput();
    } else {
      AddSeeds();
      if (random_.Chance(0.5F)) AddDetails();
    }
    if (operation == Operation::kSample) AddDraws();
    if (random_.Chance(0.25F)) AddFaults();
    return std::move(batch_);
  }

 private:
  // With the given chance the batch has a feature: one value for all rows, or some rows' own.
  template <typename T, typename Make>
  void Feature(float chance, T Parameters::*field, Make make) {
    if (!random_.Chance(chance)) return;
    const bool shared = random_.Chance(0.2F);
    const T first = make();
    for (Parameters& row : batch_.rows) {
      if (shared) {
        row.*field = first;
      } else if (random_.Chance(0.7F)) {
        row.*field = make();
      }
    }
  }

  // Low IDs and the last ones come often, so that lists meet each other and the likely tokens.
  int64_t Token() {
    if (random_.Chance(0.4F)) return random_.Below(vocabulary_);
    const int64_t distance = random_.AnySize(vocabulary_);
    return random_.Chance(0.7F) ? distance - 1 : vocabulary_ - distance;
  }

  Ids Tokens(int64_t limit) {
    Ids ids(random_.AnySize(std::min(limit, 2 * vocabulary_) + 1) - 1);
    for (int64_t& id : ids) id = Token();
    return ids;
  }

  // Large batches get short lists and narrow outputs, to stay quick.
  [[nodiscard]] int64_t Share(int64_t total) const {
    return std::max<int64_t>(4, total / batch_.logits.rows);
  }

  float Rarely(std::initializer_list<float> extremes, float low, float high) {
    return random_.Chance(0.2F) ? random_.OneOf(extremes) : random_.Uniform(low, high);
  }

  Biases RandomBiases() {
    Ids ids = Tokens(Share(2000));
    std::ranges::sort(ids);
    ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
    const bool extreme = random_.Chance(0.1F);
    Biases biases;
    for (const int64_t id : ids) {
      biases.emplace_back(id, extreme ? Rarely({FLT_MAX, -FLT_MAX, 1e-45F}, -100, 100)
                                      : Rarely({-kInf, 0, 1}, -8, 8));
      std::swap(biases.back(), biases[random_.Below(std::ssize(biases))]);
    }
    return biases;
  }

  void AddFilters() {
    Feature(0.7F, &Parameters::temperature, [&] {
      return Rarely({0, 0, 0, 1e-45F, 1e-38F, 1e-20F, 1e-4F, 50, 1e6F, 1e25F, FLT_MAX}, 0.1F, 2);
    });
    Feature(0.6F, &Parameters::top_k, [&] {
      if (random_.Chance(0.8F)) return random_.AnySize(random_.Chance(0.5F) ? 100 : vocabulary_);
      return random_.OneOf<int64_t>(
          {-1, 1, 2, vocabulary_ - 1, vocabulary_, 1 << 30, (int64_t{1} << 32) + 2});
    });
    Feature(0.6F, &Parameters::top_p, [&] {
      return Rarely({0, 1e-45F, 1e-8F, 0.5F, 0.99F, 0.9999F, 1 - 0x1p-24F},
                    random_.OneOf({0.0F, 0.8F}), 1);
    });
    Feature(0.4F, &Parameters::min_p, [&] {
      return Rarely({1e-45F, 1e-20F, 1e-8F, 1e-4F, 0.999F, 1}, 0, 0.3F);
    });
    Feature(0.5F, &Parameters::order, [&] { return random_.Below(4); });
  }

  void AddMasks() {
    const int64_t rows = batch_.logits.rows;
    const int64_t whole = (vocabulary_ + 31) / 32;
    const int64_t words = random_.OneOf({whole, whole, whole + 2, random_.Between(1, whole)});
    const bool indexed = random_.Chance(0.4F);
    const int64_t masks = indexed ? random_.Between(1, 5) : random_.OneOf<int64_t>({1, rows});
    const float sparse = std::max(0.001F, 2.0F / static_cast<float>(vocabulary_ + 2));
    for (int64_t i = 0; i < masks; ++i) {
      const float density = random_.OneOf({sparse, sparse, 0.05F, 0.5F, 0.5F, 0.99F, 1.0F});
      batch_.masks.push_back(MakeMask(words, density, random_.Bits()));
    }
    for (int64_t row = 0; indexed && row < rows; ++row) {
      batch_.mask_index.push_back(random_.Between(-1, masks - 1));
    }
  }

  void AddEdits() {
    if (random_.Chance(0.08F)) batch_.allowed = Tokens(20000);
    if (random_.Chance(0.2F)) batch_.banned = Tokens(500);
    if (random_.Chance(0.2F)) batch_.bias = RandomBiases();
    Feature(0.2F, &Parameters::allowed, [&] { return Tokens(Share(20000)); });
    Feature(0.3F, &Parameters::banned, [&] { return Tokens(Share(4000)); });
    Feature(0.4F, &Parameters::bias, [&] { return RandomBiases(); });
    if (!random_.Chance(0.7F)) return;
    Feature(0.7F, &Parameters::prompt, [&] { return Tokens(Share(60000)); });
    Feature(0.8F, &Parameters::output, [&] { return Tokens(Share(60000)); });
    Feature(0.7F, &Parameters::repetition_penalty, [&] {
      return Rarely({1e-45F, 1e-20F, 2, FLT_MAX}, 0.5F, 2);
    });
    for (const auto field : {&Parameters::frequency_penalty, &Parameters::presence_penalty}) {
      Feature(0.6F, field, [&] { return Rarely({1, -1, 1e30F, FLT_MAX, -FLT_MAX}, -2, 2); });
    }
  }

  void AddSeeds() {
    const auto any = [&] { return random_.OneOf<uint64_t>({0, 7, ~uint64_t{0}, random_.Bits()}); };
    batch_.seed = random_.Bits();
    batch_.offset = any();
    batch_.stream = any();
    Feature(0.4F, &Parameters::seed, [&] { return random_.Bits(); });
    Feature(0.3F, &Parameters::offset, any);
    Feature(0.2F, &Parameters::stream, any);
  }

  void AddDraws() {
    const int64_t most = std::min<int64_t>(LOGITD_MAX_DRAWS, Share(1'000'000 / vocabulary_));
    Feature(0.2F, &Parameters::n, [&] { return random_.AnySize(most); });
    if (random_.Chance(0.2F)) batch_.failed_token = random_.Below(5);
  }

  void AddDetails() {
    const int64_t most = std::min<int64_t>(LOGITD_MAX_TOP_LOGPROBS, Share(20000));
    Feature(0.7F, &Parameters::logprobs, [&] { return random_.AnySize(most + 1) - 1; });
    Feature(0.8F, &Parameters::logprob_mode, [&] { return random_.Below(3); });
    Feature(0.4F, &Parameters::named, [&] { return Tokens(Share(1000)); });
    Feature(0.4F, &Parameters::entropy, [] { return 1; });
    Feature(0.6F, &Parameters::kept_cap, [&] {
      const int64_t cap = std::min(vocabulary_, Share(500'000));
      return random_.Chance(0.5F) ? cap : random_.AnySize(cap + 1) - 1;
    });
  }

  void AddFilterOutput() {
    if (random_.Chance(0.35F)) batch_.values = LOGITD_VALUES_PROCESSED;
    const bool same = batch_.values == LOGITD_VALUES_ORIGINAL || batch_.logits.dtype == LOGITD_F32;
    batch_.in_place = same && batch_.logits.stride > 0 && random_.Chance(0.4F);
  }

  // Drafts are mostly the highest logit, so that chains often get past their first position.
  void AddChains() {
    const Matrix& logits = batch_.logits;
    const int64_t longest = random_.AnySize(9);
    Ids draft_rows;
    batch_.rows.clear();
    for (int64_t row = 0; row < logits.rows; ++row) {
      Ids& drafts = batch_.rows.emplace_back().drafts;
      for (int64_t left = random_.Between(0, longest); left > 0 && row + 1 < logits.rows; --left) {
        const std::vector<float> values = logits.Row(row);
        const auto top = std::max_element(values.begin(), values.begin() + vocabulary_);
        drafts.push_back(random_.Chance(0.85F) ? top - values.begin() : Token());
        draft_rows.push_back(row++);
      }
    }
    if (draft_rows.empty() || random_.Chance(0.5F)) return;
    const Matrix probs = Matrix::Blank(std::ssize(draft_rows), vocabulary_ + random_.Below(3),
                                       kDtypes[random_.Below(3)], random_.Below(3));
    for (int64_t i = 0; i < probs.rows; ++i) probs.SetRow(i, DraftProbs(logits.Row(draft_rows[i])));
    batch_.draft_probs = probs;
  }

  // The softmax of a row, as it is or blurred.
  std::vector<float> DraftProbs(std::vector<float> row) {
    row.resize(vocabulary_);
    const float blur = random_.OneOf({0.0F, 1.0F, 4.0F});
    for (float& x : row) x = std::fmin(std::fmax(x, -60.0F), 60.0F) + blur * random_.Unit();
    const float top = std::ranges::max(row);
    double sum = 0;
    for (float& x : row) sum += x = std::exp(x - top);
    for (float& x : row) x = static_cast<float>(x / sum);
    return row;
  }

  void AddSelection() {
    const int64_t rows = batch_.logits.rows;
    const int64_t most = std::min({int64_t{LOGITD_MAX_TOP_K}, 2 * vocabulary_, Share(1'000'000)});
    const int64_t k = random_.Chance(0.2F) ? std::min<int64_t>(2048, most) : random_.AnySize(most);
    for (Parameters& row : batch_.rows) row.top_k = k;
    Feature(0.4F, &Parameters::top_k, [&] { return random_.AnySize(most); });
    Feature(0.3F, &Parameters::threshold, [&] { return Rarely({-kInf, kInf, 0, 1}, -3, 3); });
    batch_.fill = random_.OneOf({-1, -1, -9, INT32_MAX});
    batch_.lowest_first = random_.Chance(0.3F);
    batch_.sorted = random_.Chance(0.6F);
    batch_.with_values = random_.Chance(0.6F);
    if (random_.Chance(0.4F)) return;
    const bool repeated = random_.Chance(0.5F);
    for (int64_t row = 0; row < rows;) {
      const int64_t near_k = std::min(vocabulary_, k + random_.Between(-1, 1));
      int64_t length = random_.OneOf({vocabulary_, near_k, random_.Between(0, vocabulary_)});
      if (random_.Chance(0.05F)) length = random_.OneOf<int64_t>({0, -1, vocabulary_ + 1});
      batch_.lengths.push_back(length);
      const int64_t served = repeated ? std::min(rows - row, random_.Below(5)) : 1;
      if (repeated) batch_.repeats.push_back(served);
      row += served;
    }
  }

  void AddFaults() {
    for (size_t row = 1; row < batch_.rows.size(); ++row) {
      if (random_.Chance(0.1F)) Spoil(batch_.rows[row]);
    }
    const int64_t masks = std::ssize(batch_.masks);
    for (int64_t& index : batch_.mask_index) {
      if (random_.Chance(0.05F)) index = random_.OneOf<int64_t>({-2, masks, int64_t{1} << 32});
    }
  }

  void Spoil(Parameters& row) {
    const auto id = random_.OneOf<int64_t>({-1, vocabulary_, INT32_MIN, int64_t{1} << 32});
    switch (random_.Below(10)) {
      case 0:
        row.temperature = random_.OneOf({kNan, kInf, -1e-45F});
        break;
      case 1:
        row.*random_.OneOf({&Parameters::top_p, &Parameters::min_p}) =
            random_.OneOf({kNan, -0.1F, 1.1F});
        break;
      case 2:
        row.top_k = -2;
        break;
      case 3:
        row.repetition_penalty = random_.OneOf({kNan, kInf, 0.0F, -1.0F});
        break;
      case 4:
        row.*random_.OneOf({&Parameters::frequency_penalty, &Parameters::presence_penalty}) =
            random_.OneOf({kNan, kInf, -kInf});
        break;
      case 5:
        row.bias = random_.OneOf<Biases>({{{id, 1}}, {{0, kInf}}, {{0, kNan}}, {{0, 1}, {0, 2}}});
        break;
      case 6:
        row.allowed = {0, id};
        break;
      case 7:
        if (!row.drafts.empty()) row.drafts.back() = id;
        if (!row.named.empty()) row.named.back() = id;
        break;
      default:
        (row.*random_.OneOf({&Parameters::banned, &Parameters::prompt, &Parameters::output}))
            .push_back(id);
    }
  }

  Random random_;
  Batch batch_;
  int64_t vocabulary_;
};

}  // namespace

Batch RandomBatch(Operation operation, const Matrix& logits, uint64_t seed) {
  return Generator(operation, logits, seed).Generate();
}

Batch RandomBatch(Operation operation, int64_t rows, int64_t columns, uint64_t seed) {
  Random random(seed);
  Batch batch = RandomBatch(operation, RandomMatrix(rows, columns, random.Bits()), random.Bits());
  for (int64_t row = 0; row < rows; ++row) {
    const float junk = random.OneOf({kNan, kInf, 60000.0F});
    for (int64_t column = batch.Vocabulary(); column < columns; ++column) {
      batch.logits.Set(row, column, junk);
    }
  }
  return batch;
}

Batch EveryFilter(RowKind kind, int64_t columns) {
  const int index = static_cast<int>(kind);
  std::vector<Parameters> rows = {
      {},
      {.top_k = 50, .top_p = 0.9F},
      {.temperature = 0.7F, .top_p = 0.9F},
      {.top_p = 0.9999F},
      {.min_p = 0.05F},
      {.top_k = 1000},
      {.top_k = columns / 2, .top_p = 0.95F},
      {.top_k = 300, .top_p = 0.5F, .order = LOGITD_ORDER_JOINT},
      {.top_p = 0.8F, .min_p = 0.001F, .order = LOGITD_ORDER_MIN_P_FIRST}};
  const Matrix logits = Matrix::Repeat(MakeRow(kind, columns, columns), std::ssize(rows),
                                       kDtypes[(index + columns) % 3]);
  return {.logits = logits, .rows = rows, .seed = static_cast<uint64_t>(index)};
}

int64_t RandomWidth(int64_t limit, uint64_t seed) {
  Random random(~seed);
  const int64_t width = random.AnySize(limit);
  if (random.Chance(0.6F)) return width;
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(width)));
  return std::clamp<int64_t>(power + random.Between(-1, 1), 1, limit);
}

}  // namespace logitd::cases
