#include "tests/bench/gpu/benchmark.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "tests/cases/rows.h"

namespace logitd::bench {
namespace {

using cases::Operation;

constexpr int64_t kCheckedRows = 32;
// A cell's inputs hold about this many rows, unless that leaves too few inputs.
constexpr int64_t kRowsInAll = 1024;
constexpr int64_t kFewestInputs = 4;

absl::Status Unknown(const std::string& what, const std::string& name) {
  return absl::InvalidArgumentError("\"" + name + "\" is not a " + what);
}

}  // namespace

absl::StatusOr<Mode> ModeNamed(const std::string& name) {
  const auto mode = std::ranges::find(Modes(), name, &Mode::name);
  if (mode == Modes().end()) return Unknown("mode", name);
  return *mode;
}

absl::StatusOr<LogitdDtype> DtypeNamed(const std::string& name) {
  for (const LogitdDtype dtype : cases::kDtypes) {
    if (cases::NameOf(dtype) == name) return dtype;
  }
  return Unknown("dtype", name);
}

absl::Status CheckKind(const std::string& kind) {
  const bool known = kind == "real" || kind == "masked" || cases::RowKindNamed(kind);
  return known ? absl::OkStatus() : Unknown("kind of row", kind);
}

absl::Status CheckSize(int64_t rows, int64_t columns) {
  if (rows >= 1 && rows <= LOGITD_MAX_ROWS && columns >= 1 && columns <= LOGITD_MAX_COLUMNS) {
    return absl::OkStatus();
  }
  return Unknown("size within the limits", absl::StrCat(rows, "x", columns));
}

int64_t Benchmark::Load(const std::string& kind, LogitdDtype dtype, int64_t vocabulary,
                        int64_t most_rows) {
  if (kind == "real") vocabulary = std::min(vocabulary, real_.columns);
  if (!pool_ || kind != kind_ || vocabulary != host_.logits.columns) {
    pool_.emplace(kind, vocabulary, real_);
  }
  kind_ = kind;
  input_memory_.Reset();
  host_ = {pool_->Logits(dtype)};
  device_ = {input_memory_.Tile(host_.logits, std::max(kRowsInAll, kFewestInputs * most_rows))};
  return vocabulary;
}

std::optional<Cell> Benchmark::Measure(const Mode& mode, int64_t rows) {
  if (!pool_) return std::nullopt;
  const Pool& pool = *pool_;
  if (mode.operation == Operation::kTopK && !pool.masks.empty()) return std::nullopt;
  if (mode.operation == Operation::kVerify) rows = std::max(rows - rows % kChainRows, kChainRows);
  if (mode.extra == Mode::Extra::kDraftProbs && host_.draft_probs.rows == 0) {
    host_.draft_probs = pool.DraftProbs();
    device_.draft_probs = input_memory_.Tile(host_.draft_probs, device_.logits.rows);
  }
  const int inputs =
      static_cast<int>(std::clamp<int64_t>(kRowsInAll / rows, kFewestInputs, kMostInputs));
  calls_.resize(inputs);
  cases::ParallelFor(inputs, [&](int64_t i) {
    arenas_[i].Reset();
    calls_[i].batch = MakeBatch(mode, pool, device_, i * rows, rows);
    calls_[i].placed = cases::DeviceCall(calls_[i].batch, arenas_[i]);
  });
  Cell cell{.mode = mode.name,
            .kind = kind_,
            .dtype = std::string(cases::NameOf(device_.logits.dtype)),
            .vocabulary = device_.logits.columns,
            .rows = rows,
            .scratch_bytes = calls_[0].placed.scratch_bytes};
  cell.microseconds =
      timer_.Time(inputs, [&](int i, cudaStream_t stream) { calls_[i].placed.Launch(stream); });

  // The floor reads the logits, masks and lists. Of draft probabilities, a call needs few rows.
  cases::DeviceArena& arena = arenas_[0];
  cell.floor_microseconds =
      timer_.Floor(inputs, device_.logits.Slice(0, rows).Bytes() + arena.input_bytes(),
                   arena.allocated_bytes() - arena.input_bytes() - cell.scratch_bytes);

  const cases::Batch part = MakeBatch(mode, pool, host_, 0, std::min(rows, kCheckedRows));
  cell.difference = Difference(part, Unpack(calls_[0].placed.call, arena, std::ssize(part.rows)),
                               RunOnCpu(part, 4));
  return cell;
}

}  // namespace logitd::bench
