#include <algorithm>

#include "tests/cases/packed.h"

namespace logitd::cases {
namespace {

class Unpacker {
 public:
  Unpacker(Arena& arena, int64_t limit) : arena_(arena), limit_(limit) {}

  Outputs operator()(const LogitdSampleCall& call) {
    const int64_t rows = std::min(call.logits.rows, limit_);
    Outputs outputs = Details(call.details, rows, call.draws);
    outputs.statuses = Ints({call.statuses}, rows, 1).all;
    outputs.tokens = Ints(call.tokens, rows, call.draws);
    return outputs;
  }

  Outputs operator()(const LogitdFilterCall& call) {
    const int64_t rows = std::min(call.logits.rows, limit_);
    const auto dtype = call.values == LOGITD_VALUES_PROCESSED
                           ? LOGITD_F32
                           : static_cast<LogitdDtype>(call.logits.dtype);
    const Matrix filtered =
        Matrix::Blank(rows, call.logits.columns, dtype, call.output_stride - call.logits.columns);
    arena_.CopyOut(filtered.data, call.output, filtered.Bytes());
    return {.statuses = Ints({call.statuses}, rows, 1).all, .filtered = filtered};
  }

  Outputs operator()(const LogitdTopKCall& call) {
    const int64_t rows = std::min(call.scores.rows, limit_);
    return {.statuses = Ints({call.statuses}, rows, 1).all,
            .indices = Ints({call.indices}, rows, call.width),
            .values = Read(call.values, rows, call.width)};
  }

  Outputs operator()(const LogitdVerifyCall& call) {
    const int64_t chains = std::min(call.chains, limit_);
    const int64_t positions = call.draft_ids.max_length + 1;
    Outputs outputs = Details(call.details, chains * positions, 1);
    outputs.statuses = Ints({call.statuses}, chains, 1).all;
    outputs.accepted = Ints({call.accepted}, chains, 1).all;
    outputs.tokens = Ints(call.tokens, chains, positions);
    return outputs;
  }

 private:
  template <typename T>
  Table<T> Read(const T* data, int64_t slots, int64_t width) {
    if (data == nullptr) return {};
    Table<T> table{width, std::vector<T>(slots * width)};
    arena_.CopyOut(table.all.data(), data, table.all.size() * sizeof(T));
    return table;
  }

  Table<int64_t> Ints(LogitdIntsOut ints, int64_t slots, int64_t width) {
    if (ints.wide) return Read(static_cast<const int64_t*>(ints.data), slots, width);
    const Table<int32_t> narrow = Read(static_cast<const int32_t*>(ints.data), slots, width);
    return {narrow.width, {narrow.all.begin(), narrow.all.end()}};
  }

  Outputs Details(const LogitdDetails& details, int64_t slots, int64_t draws) {
    return {
        .token_logprobs = Read(details.token_logprobs, slots, draws),
        .ranks = Ints({details.ranks}, slots, draws),
        .top_ids = Ints(details.top_ids, slots, details.top_width),
        .top_logprobs = Read(details.top_logprobs, slots, details.top_width),
        .named_logprobs = Read(details.named_logprobs, slots, details.logprob_token_ids.max_length),
        .entropies = Read(details.entropies, slots, 1),
        .kept_sizes = Ints({details.kept_sizes}, slots, 1),
        .kept_ids = Ints({details.kept_ids}, slots, details.kept_width)};
  }

  Arena& arena_;
  int64_t limit_;
};

}  // namespace

Outputs Unpack(const Call& call, Arena& arena, int64_t rows) {
  return std::visit(Unpacker(arena, rows), call);
}

}  // namespace logitd::cases
