#include "client/cli/load.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <functional>
#include <latch>
#include <mutex>
#include <optional>
#include <random>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/sender.h"
#include "client/cli/workload.h"

namespace logitd::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr int64_t kDefaultColumns = 128'256;
constexpr int64_t kMaxCallers = 4096;
constexpr int64_t kMaxLogits = int64_t{1} << 30;
constexpr int kWarmUpCalls = 3;

// When calls are due. Latency counts from then, so a slow server cannot hide the calls that it
// has kept from being sent.
class Schedule {
 public:
  Schedule(double rate, absl::Duration duration)
      : rate_(rate), end_(start_ + absl::ToChronoNanoseconds(duration)) {}

  // Nothing past the end. In a closed loop a call is due at once.
  std::optional<Clock::time_point> Next() {
    Clock::time_point due = Clock::now();
    if (is_open()) {
      const std::lock_guard lock(mutex_);
      const Seconds gap(std::min(std::exponential_distribution(rate_)(random_), 1e6));
      due = last_ += std::chrono::duration_cast<Clock::duration>(gap);
    }
    return due < end_ ? std::optional(due) : std::nullopt;
  }

  [[nodiscard]] bool is_open() const { return rate_ > 0; }
  [[nodiscard]] bool IsOver() const { return Clock::now() >= end_; }
  [[nodiscard]] double elapsed() const { return Seconds(Clock::now() - start_).count(); }

 private:
  const double rate_;
  const Clock::time_point start_ = Clock::now();
  const Clock::time_point end_;
  std::mutex mutex_;
  Clock::time_point last_ = start_;
  std::mt19937_64 random_{1};
};

struct Caller {
  void Run(Schedule& schedule, double check, std::atomic<int64_t>& progress) {
    prctl(PR_SET_TIMERSLACK, 1);  // Or each sleep would add 50 microseconds to a latency.
    double owed = check > 0 ? 1 : 0;
    for (uint64_t step = 0; const auto due = schedule.Next(); ++step) {
      if (schedule.is_open() && schedule.IsOver()) {
        ++counts.unsent;
        continue;
      }
      std::this_thread::sleep_until(*due);
      const absl::StatusOr<v1::SampleResponse> reply = send(step);
      if (absl::IsResourceExhausted(reply.status())) {
        ++counts.refused;
      } else if (!reply.ok()) {
        ++counts.failed;
        counts.first_failure.Update(reply.status());
      } else {
        latencies.push_back(static_cast<float>(Seconds(Clock::now() - *due).count() * 1e6));
        ++progress;
        if (owed >= 1) {
          owed -= 1;
          answers.push_back({step, {reply->token_ids().begin(), reply->token_ids().end()}});
        }
        owed += check;
      }
    }
  }

  Sender send;
  LoadResult counts;
  std::vector<float> latencies;
  std::vector<std::pair<uint64_t, std::vector<int32_t>>> answers;  // Checked after the run.
};

// Returns the seconds that it took from `on_start`, which follows the warm-up.
double Drive(std::vector<Caller>& callers, const LoadOptions& options, const LoadResult& cell,
             const std::function<void()>& on_start) {
  std::atomic<int64_t> progress = 0;
  std::optional<Schedule> schedule;
  std::latch warm(std::ssize(callers));
  std::latch go(1);
  std::vector<std::jthread> threads;
  threads.reserve(callers.size());
  for (Caller& caller : callers) {
    threads.emplace_back([&] {
      for (int i = 0; i < kWarmUpCalls; ++i) caller.send(i).IgnoreError();
      warm.count_down();
      go.wait();
      caller.Run(*schedule, options.check, progress);
    });
  }
  warm.wait();
  on_start();
  schedule.emplace(options.rate, options.duration);
  go.count_down();
  const bool shows_progress = isatty(STDERR_FILENO) != 0;
  const double seconds = absl::ToDoubleSeconds(options.duration);
  while (!schedule->IsOver()) {
    std::this_thread::sleep_for(Seconds(std::min(0.25, seconds - schedule->elapsed())));
    if (!shows_progress) continue;
    absl::FPrintF(stderr, "\r\033[K%s, %d callers, %d rows: %.1f of %.1f s, %.0f rows/s",
                  cell.transport, cell.concurrency, cell.rows, schedule->elapsed(), seconds,
                  progress * cell.rows / schedule->elapsed());
  }
  if (shows_progress) absl::FPrintF(stderr, "\r\033[K");
  threads.clear();
  return schedule->elapsed();
}

void Summarize(const std::vector<Caller>& callers, const Workload& workload, double seconds,
               LoadResult& result) {
  std::vector<float> latencies;
  for (int index = 0; const Caller& caller : callers) {
    latencies.insert(latencies.end(), caller.latencies.begin(), caller.latencies.end());
    result.refused += caller.counts.refused;
    result.failed += caller.counts.failed;
    result.unsent += caller.counts.unsent;
    result.first_failure.Update(caller.counts.first_failure);
    for (const auto& [step, tokens] : caller.answers) {
      ++result.checked;
      if (tokens != workload.Answer(index, workload.Request(index, step))) ++result.wrong;
    }
    ++index;
  }
  result.served = std::ssize(latencies);
  result.rows_per_second = result.served * result.rows / seconds;
  if (latencies.empty()) return;
  std::ranges::sort(latencies);
  const auto quantile = [&](double share) {
    return latencies[static_cast<size_t>(std::ceil(share * latencies.size())) - 1];
  };
  result.p50 = quantile(0.5);
  result.p99 = quantile(0.99);
  result.p999 = quantile(0.999);
}

void SetStages(const v1::Totals& before, const v1::Totals& after, LoadResult& result) {
  const auto gain = [&](int64_t (v1::Totals::*field)() const) {
    return static_cast<double>((after.*field)() - (before.*field)());
  };
  const double calls = gain(&v1::Totals::calls);
  if (calls <= 0) return;
  result.queue = gain(&v1::Totals::queue_nanoseconds) / calls / 1e3;
  result.copy = gain(&v1::Totals::copy_nanoseconds) / calls / 1e3;
  result.kernel = gain(&v1::Totals::kernel_nanoseconds) / calls / 1e3;
  result.calls_per_launch = calls / std::max(gain(&v1::Totals::launches), 1.0);
  result.cpu_share = gain(&v1::Totals::cpu_calls) / calls;
}

absl::Status Measure(const Client& client, const Workload& workload, const LoadOptions& options,
                     absl::Duration timeout, LoadResult& result) {
  std::vector<Caller> callers(result.concurrency);
  for (int index = 0; Caller & caller : callers) {
    auto sender = NewSender(client, result.transport, workload, index++, timeout);
    if (!sender.ok()) return sender.status();
    caller.send = std::move(*sender);
  }
  absl::StatusOr<v1::GetInfoResponse> before;
  const double seconds =
      Drive(callers, options, result, [&] { before = client.GetInfo({.timeout = timeout}); });
  const absl::StatusOr<v1::GetInfoResponse> after = client.GetInfo({.timeout = timeout});
  if (before.ok() && after.ok()) SetStages(before->totals(), after->totals(), result);
  Summarize(callers, workload, seconds, result);
  return absl::OkStatus();
}

// Empty unless each is from 1 to `most`.
std::vector<int> Numbers(const std::vector<std::string>& texts, int64_t most) {
  std::vector<int> numbers(texts.size());
  for (size_t i = 0; i < texts.size(); ++i) {
    if (!absl::SimpleAtoi(texts[i], &numbers[i]) || numbers[i] < 1 || numbers[i] > most) return {};
  }
  return numbers;
}

}  // namespace

absl::StatusOr<std::vector<LoadResult>> RunLoad(const Client& client, const LoadOptions& options,
                                                absl::Duration timeout) {
  const int64_t columns = options.columns == 0 ? kDefaultColumns : options.columns;
  const std::vector<int> concurrencies = Numbers(options.concurrency, kMaxCallers);
  const std::vector<int> batches =
      Numbers(options.rows, kMaxLogits / std::max<int64_t>(columns, 1));
  const auto is_known = [](const std::string& name) {
    return std::ranges::count(kTransports, name) > 0;
  };
  const std::pair<bool, const char*> rules[] = {
      {columns > 0 && columns <= LOGITD_MAX_COLUMNS, "--columns must be from 1 to 4194304"},
      {!options.transports.empty() && std::ranges::all_of(options.transports, is_known),
       "--transports takes generated, inline, host and gpu"},
      {!concurrencies.empty(), "--concurrency takes numbers from 1 to 4096"},
      {!batches.empty(), "--rows takes positive numbers, for batches of up to 2^30 logits"},
      {options.rate >= 0 && options.rate <= 1e7, "--rate must be from 0 to 1e7"},
      {options.duration > absl::ZeroDuration() && options.duration <= absl::Hours(24),
       "--duration must be positive, and at most 24h"},
      {options.check >= 0 && options.check <= 1, "--check must be from 0 to 1"}};
  for (const auto& [holds, rule] : rules) {
    if (!holds) return absl::InvalidArgumentError(rule);
  }
  if (const auto info = client.GetInfo({.timeout = timeout}); !info.ok()) return info.status();

  std::vector<LoadResult> results;
  for (const int rows : batches) {
    const Workload workload(rows, columns, options.mixed);
    for (const std::string& transport : options.transports) {
      for (const int concurrency : concurrencies) {
        results.push_back({.transport = transport, .concurrency = concurrency, .rows = rows});
        absl::Status status = Measure(client, workload, options, timeout, results.back());
        if (!status.ok()) return status;
      }
    }
  }
  return results;
}

}  // namespace logitd::cli
