#pragma once

#include <gtest/gtest.h>

#include "kernels/cuda/backend.h"

namespace logitd::cases {

class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    if (const auto count = cuda::DeviceCount(); !count.ok()) GTEST_SKIP() << count.status();
  }
};

}  // namespace logitd::cases
