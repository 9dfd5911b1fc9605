// The fixture of the conformance suite. Every test runs once on each back end.
//
// Tests whose names contain "Large" or "GTest" do most of the work.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kernels/api/backend.h"
#include "tests/cases/batch.h"
#include "tests/cases/rows.h"

namespace logitd::conformance {

using cases::Batch;
using cases::Ids;
using cases::kInf;
using cases::kNan;
using cases::Matrix;
using cases::Operation;
using cases::Outputs;
using cases::Parameters;
using cases::RowKind;

inline constexpr int64_t kOk = LOGITD_ROW_OK;
inline constexpr int64_t kInvalid = LOGITD_ROW_INVALID;
inline constexpr int64_t kHasNan = LOGITD_ROW_NAN;
inline constexpr int64_t kEmpty = LOGITD_ROW_EMPTY;

// Upper limits of random batches.
struct Sizes {
  int batches;
  int64_t rows;
  int64_t columns;
  bool wide = false;  // Widths of real vocabularies only, instead of every magnitude.
};

// The parameter is "cuda" or the name of a Highway target.
class Conformance : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Runs a call that must pass validation.
  void Execute(const Call& call);

  // Runs a batch, with its outputs poisoned first.
  Outputs Unchecked(const Batch& batch);

  // Also holds every output to the oracle, and requires that the logits are left as they were.
  Outputs Checked(const Batch& batch);

  // Also requires the very bits that the CPU's best target gives.
  void CheckedEverywhere(const Batch& batch);
  void RandomBatches(Operation operation, const Sizes& sizes);

  // For one row.
  int64_t Token(const std::vector<float>& logits, const Parameters& parameters);
  Ids Kept(const std::vector<float>& logits, Parameters parameters);

  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Lane> lane_;
};

// Until the next call, CPU back ends use this Highway target; for any other name, the best one.
void SelectCpuTarget(const std::string& name);

std::vector<float> LogsOf(std::vector<float> probabilities);

// The columns of a row that are not -inf.
Ids Survivors(const Matrix& matrix, int64_t row);

inline Batch SampleOf(const Matrix& logits, const Parameters& parameters = {}) {
  return cases::BatchOf(Operation::kSample, logits, parameters);
}

// A row for each way through the sampler: greedy, no filter, and each filter.
inline std::vector<Parameters> EveryPath() {
  return {{.temperature = 0}, {}, {.top_k = 50, .top_p = 0.9F}, {.top_p = 0.9F}, {.min_p = 0.05F},
          {.top_k = 3000}};
}

inline Batch OnEveryPath(const std::vector<float>& row, LogitdDtype dtype = LOGITD_F32) {
  const std::vector<Parameters> paths = EveryPath();
  return {.logits = Matrix::Repeat(row, std::ssize(paths), dtype), .rows = paths};
}

inline Ids AllPaths(int64_t value) { return Ids(EveryPath().size(), value); }

}  // namespace logitd::conformance
