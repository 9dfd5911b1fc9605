#include "server/admission/memory_guard.h"

#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace logitd::admission {
namespace {

constexpr int64_t kMiB = 1 << 20;

// In pieces the size of a row, as gRPC's buffers are.
std::vector<std::string> Touch(int64_t bytes) {
  constexpr int64_t kPiece = kMiB / 4;
  return {static_cast<size_t>(bytes / kPiece), std::string(kPiece, 'x')};
}

class MemoryGuardTest : public ::testing::Test {
 protected:
  void SetUp() override {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    GTEST_SKIP() << "a sanitizer has its own heap";
#endif
    ReturnFreedMemory();
    before_ = PrivateBytes();
  }

  [[nodiscard]] int64_t Grown() const { return PrivateBytes() - before_; }

 private:
  int64_t before_ = 0;
};

// With a heap for each thread, memory would grow for as long as gRPC finds new threads to read on.
TEST_F(MemoryGuardTest, WhatOneThreadFreesServesTheNext) {
  constexpr int kThreads = 12;
  const MemoryGuard guard(1024 * kMiB, [] { ADD_FAILURE(); });
  std::mutex turn;
  std::latch all_done(kThreads);
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      {
        const std::lock_guard lock(turn);
        EXPECT_EQ(Touch(32 * kMiB).back().back(), 'x');
      }
      all_done.arrive_and_wait();
    });
  }
  threads.clear();
  EXPECT_GE(Grown(), 30 * kMiB);
  EXPECT_LE(Grown(), 96 * kMiB);
}

TEST_F(MemoryGuardTest, FreedMemoryGoesBackBeforeAnyCallIsShed) {
  const MemoryGuard roomy(1024 * kMiB, [] { ADD_FAILURE(); });
  EXPECT_EQ(Touch(128 * kMiB).back().back(), 'x');
  EXPECT_GT(Grown(), 96 * kMiB);
  const MemoryGuard already_passed(-32 * kMiB, [] { ADD_FAILURE(); });
  while (Grown() > 32 * kMiB) continue;
}

TEST(SheddingTest, SetsInPastTheMark) {
  ReturnFreedMemory();
  std::atomic<bool> shed = false;
  const MemoryGuard guard(16 * kMiB, [&shed] { shed = true; });
  const auto held = Touch(256 * kMiB);
  while (!shed) continue;
}

}  // namespace
}  // namespace logitd::admission
