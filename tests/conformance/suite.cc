#include "tests/conformance/suite.h"

#include <hwy/targets.h>

#include <algorithm>
#include <cmath>

#include "kernels/api/validate.h"
#include "kernels/cpu/backend.h"
#include "kernels/cuda/backend.h"
#include "tests/cases/packed.h"
#include "tests/reference/check.h"

namespace logitd::conformance {
namespace {

// The targets that this processor runs and the CPU back end was compiled for, then the GPU.
std::vector<std::string> Backends() {
  std::vector<std::string> names;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    const std::string name = hwy::TargetName(target);
    SelectCpuTarget(name);
    if (cpu::NewBackend(1)->Info().name == name) names.push_back(name);
  }
  SelectCpuTarget("");
  names.emplace_back("cuda");
  return names;
}

// A row's neighbours in the output are not the call's to write.
void ExpectGapsUntouched(const Batch& batch, const Matrix& filtered) {
  const auto untouched = static_cast<std::byte>(batch.in_place ? 0xFF : cases::kPoison);
  for (int64_t row = 1; row < filtered.rows; ++row) {
    ASSERT_TRUE(std::all_of(filtered.Address(row - 1, filtered.columns), filtered.Address(row),
                            [&](std::byte byte) { return byte == untouched; }))
        << "the gap before row " << row << " was written";
  }
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(, Conformance, testing::ValuesIn(Backends()),
                         [](const auto& backend) { return backend.param; });

TEST(Backends, IncludeTheCpuDefault) {
  EXPECT_EQ(Backends().front(), cpu::NewBackend(1)->Info().name);
}

void SelectCpuTarget(const std::string& name) {
  hwy::SetSupportedTargetsForTest(0);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    if (name == hwy::TargetName(target)) hwy::SetSupportedTargetsForTest(target);
  }
}

void Conformance::SetUp() {
  SelectCpuTarget(GetParam());
  if (GetParam() == "cuda") {
    if (const auto count = cuda::DeviceCount(); !count.ok()) GTEST_SKIP() << count.status();
    auto backend = cuda::NewBackend(0);
    ASSERT_TRUE(backend.ok()) << backend.status();
    backend_ = *std::move(backend);
  } else {
    backend_ = cpu::NewBackend(2);
  }
  auto lane = backend_->NewLane();
  ASSERT_TRUE(lane.ok()) << lane.status();
  lane_ = *std::move(lane);
}

void Conformance::TearDown() { SelectCpuTarget(""); }

void Conformance::Execute(const Call& call) {
  ASSERT_EQ(Validate(call, Memory::kHost), absl::OkStatus());
  ASSERT_EQ(lane_->Run(call), absl::OkStatus());
}

Outputs Conformance::Unchecked(const Batch& batch) {
  cases::Arena arena;
  const Call call = cases::Pack(batch, arena);
  Execute(call);
  return cases::Unpack(call, arena);
}

Outputs Conformance::Checked(const Batch& batch) {
  const Matrix& logits = batch.logits;
  const std::string_view bytes(reinterpret_cast<const char*>(logits.data), logits.Bytes());
  const std::string before(bytes);
  Outputs outputs = Unchecked(batch);
  EXPECT_TRUE(bytes == before) << "the logits were modified";
  ExpectGapsUntouched(batch, outputs.filtered);
  EXPECT_EQ(reference::Violation(batch, outputs), "");
  return outputs;
}

int64_t Conformance::Token(const std::vector<float>& logits, const Parameters& parameters) {
  return Checked(SampleOf(Matrix::Of({logits}), parameters)).tokens.all[0];
}

Ids Conformance::Kept(const std::vector<float>& logits, Parameters parameters) {
  parameters.kept_cap = std::ssize(logits);
  Ids kept = Checked(SampleOf(Matrix::Of({logits}), parameters)).kept_ids.all;
  std::erase(kept, -1);
  return kept;
}

std::vector<float> LogsOf(std::vector<float> probabilities) {
  for (float& value : probabilities) value = std::log(value);
  return probabilities;
}

Ids Survivors(const Matrix& matrix, int64_t row) {
  Ids columns;
  for (int64_t column = 0; column < matrix.columns; ++column) {
    if (matrix.At(row, column) != -kInf) columns.push_back(column);
  }
  return columns;
}

}  // namespace logitd::conformance
