#include "kernels/api/staging.h"

#include <gtest/gtest.h>

#include "kernels/api/validate.h"
#include "kernels/cpu/backend.h"
#include "tests/cases/packed.h"
#include "tests/cases/random.h"
#include "tests/cases/random_batch.h"

namespace logitd {
namespace {

using cases::Operation;

// As a CUDA lane does it, with the CPU for a device and pieces that end anywhere.
void RunStaged(Lane& lane, Staging& staging, const Call& call, size_t piece) {
  cases::Arena device;
  staging.Plan(call);
  std::byte* inputs = device.Allocate(staging.input_bytes());
  std::byte* outputs = device.Allocate(staging.output_bytes());
  for (size_t at = 0; at < staging.input_bytes(); at += piece) staging.Pack(inputs, at, at + piece);
  const Call staged = Staging::Redirect(call, inputs, outputs);
  ASSERT_EQ(Validate(staged, Memory::kHost), absl::OkStatus());
  ASSERT_EQ(lane.Run(staged), absl::OkStatus());
  for (size_t at = 0; at < staging.output_bytes(); at += piece) {
    staging.Unpack(outputs, at, at + piece);
  }
}

TEST(Staging, ChangesNoResult) {
  const auto backend = cpu::NewBackend(1);
  const auto lane = *backend->NewLane();
  Staging staging;
  for (uint64_t seed = 0; seed < 400; ++seed) {
    cases::Random random(seed);
    const cases::Batch batch = cases::RandomBatch(static_cast<Operation>(seed % 4),
                                                  random.AnySize(12), random.AnySize(300), seed);
    cases::Arena arena;
    const Call plain = cases::Pack(batch, arena);
    const Call staged = cases::Pack(batch, arena);
    ASSERT_EQ(lane->Run(plain), absl::OkStatus());
    RunStaged(*lane, staging, staged, random.AnySize(5000));
    ASSERT_EQ(cases::Difference(batch, cases::Unpack(plain, arena), cases::Unpack(staged, arena)),
              "")
        << "seed " << seed;
  }
}

TEST(Staging, LeavesOutGapsAndRepeatedRows) {
  static float logits[4][1000];
  int32_t outputs[8];
  LogitdSampleCall call = {
      .logits = {logits, 4, 32, 1000, LOGITD_F32}, .tokens = {outputs}, .statuses = outputs + 4};
  Staging staging;
  staging.Plan(call);
  EXPECT_EQ(staging.input_bytes(), sizeof(float) * 4 * 32);
  call.logits.row_stride = 0;
  staging.Plan(call);
  EXPECT_EQ(staging.input_bytes(), sizeof(float) * 32);
}

}  // namespace
}  // namespace logitd
