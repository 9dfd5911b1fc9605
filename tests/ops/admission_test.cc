#include "server/admission/admission.h"

#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "server/admission/watchdog.h"

namespace logitd::admission {
namespace {

using Tickets = std::vector<std::unique_ptr<Ticket>>;

constexpr int64_t kMiB = 1 << 20;
constexpr Load kLimit = {.requests = 100, .bytes = 1024 * kMiB};

// Admits messages until one is refused, each from another owner unless one is given.
Tickets Fill(Admission& admission, int64_t bytes, const void* owner = nullptr) {
  static const char owners[1000] = {};
  for (Tickets tickets;;) {
    auto ticket = admission.Admit(owner != nullptr ? owner : &owners[tickets.size()], bytes);
    if (absl::IsResourceExhausted(ticket.status())) return tickets;
    tickets.push_back(std::move(ticket).value());
  }
}

TEST(AdmissionTest, CountsRequests) {
  Admission admission(kLimit, absl::InfiniteDuration());
  EXPECT_EQ(Fill(admission, 1).size(), 100U);
  EXPECT_EQ(admission.load().requests, 0);
  EXPECT_EQ(admission.load().bytes, 0);
}

TEST(AdmissionTest, SmallRequestsPassWhenLargeOnesNoLongerDo) {
  Admission admission(kLimit, absl::InfiniteDuration());
  const Tickets large = Fill(admission, 16 * kMiB);
  EXPECT_EQ(large.size(), 30U);
  EXPECT_TRUE(admission.Admit(&large, kMiB).ok());
}

TEST(AdmissionTest, OneOwnerLeavesAQuarter) {
  for (const int64_t bytes : {int64_t{1}, 16 * kMiB}) {
    Admission admission(kLimit, absl::InfiniteDuration());
    const Tickets greedy = Fill(admission, bytes, &admission);
    EXPECT_LE(admission.load().requests, kLimit.requests * 3 / 4);
    EXPECT_LE(admission.load().bytes, kLimit.bytes * 3 / 4);
    EXPECT_TRUE(admission.Admit(&greedy, bytes).ok());
  }
}

TEST(AdmissionTest, AReplyWithoutRoomTakesNothing) {
  Admission admission(kLimit, absl::InfiniteDuration());
  const auto ticket = admission.Admit(this, 1).value();
  const int64_t before = admission.load().bytes;
  EXPECT_TRUE(absl::IsResourceExhausted(ticket->ReserveReply(300 * kMiB)));
  EXPECT_EQ(admission.load().bytes, before);
  EXPECT_TRUE(ticket->ReserveReply(kMiB).ok());
  EXPECT_EQ(admission.load().bytes, before + kReplyCopies * kMiB);
}

TEST(AdmissionTest, ThreadsNeverPassTheLimitOrLoseAByte) {
  Admission admission(kLimit, absl::Microseconds(20));
  std::vector<std::jthread> threads;
  for (const int seed : {1, 2, 3, 4}) {
    threads.emplace_back([&admission, seed] {
      std::minstd_rand random(seed);
      Tickets held(8);
      for (int i = 0; i < 5000; ++i) {
        auto ticket = admission.Admit(&held, static_cast<int64_t>(random() % (64 * kMiB)));
        EXPECT_LE(admission.load().bytes, kLimit.bytes);
        if (ticket.ok()) (*ticket)->AwaitCaller([] {});
        held[random() % held.size()] = std::move(ticket).value_or(nullptr);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(admission.load().bytes, 0);
}

TEST(WatchdogTest, RaisesTheAlarmsOfWatchesThatLast) {
  Watchdog watchdog(absl::Milliseconds(1));
  for (int round = 0; round < 20; ++round) {
    std::promise<void> raised;
    const auto watch = watchdog.Start([&raised] { raised.set_value(); });
    raised.get_future().wait();
  }
}

TEST(WatchdogTest, AnEndedWatchStaysSilent) {
  Watchdog watchdog(absl::Milliseconds(1));
  std::atomic<bool> ended = false;
  watchdog.Start([&ended] { EXPECT_FALSE(ended); }).reset();
  ended = true;
  std::promise<void> later;
  const auto watch = watchdog.Start([&later] { later.set_value(); });
  later.get_future().wait();
}

}  // namespace
}  // namespace logitd::admission
