#include "server/telemetry/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace logitd::telemetry {
namespace {

// In the order of their enumerations.
constexpr std::array kOperations = {"sample", "filter", "top_k", "verify", "unknown"};
constexpr std::array kRowStatuses = {"ok", "invalid", "nan", "empty"};
constexpr std::array<std::pair<const char*, const char*>, 3> kStages = {{
    {"logitd_queue_seconds", "Time that a request waited for a lane."},
    {"logitd_copy_seconds", "Time spent moving a request's data to the device and back."},
    {"logitd_kernel_seconds", "Time that the device computed for a request."},
}};

// The codes that the server gives. Any other counts as the first.
constexpr std::array kCodes = {
    absl::StatusCode::kUnknown,           absl::StatusCode::kOk,
    absl::StatusCode::kCancelled,         absl::StatusCode::kInvalidArgument,
    absl::StatusCode::kResourceExhausted, absl::StatusCode::kFailedPrecondition,
    absl::StatusCode::kOutOfRange,        absl::StatusCode::kInternal,
    absl::StatusCode::kUnavailable,       absl::StatusCode::kUnauthenticated};

prometheus::Histogram::BucketBoundaries Buckets() {
  return {1e-5,  2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01,
          0.025, 0.05,   0.1,  0.25, 0.5,    1,    2.5,  5,      10};
}

}  // namespace

// Every series exists from the start, so that rate() sees its first event and a call looks up none.
struct Metrics::Series {
  prometheus::Registry registry;
  std::array<std::array<prometheus::Counter*, kCodes.size()>, kOperations.size()> requests{};
  std::array<prometheus::Counter*, kRowStatuses.size()> rows{};
  prometheus::Counter* cpu_requests = nullptr;
  std::array<prometheus::Histogram*, kStages.size()> stages{};
  std::vector<std::pair<prometheus::Gauge*, std::function<double()>>> gauges;
};

Metrics::Metrics() : series_(std::make_unique<Series>()) {
  auto& requests = prometheus::BuildCounter()
                       .Name("logitd_requests_total")
                       .Help("Requests answered, by operation and gRPC code.")
                       .Register(series_->registry);
  for (size_t operation = 0; operation < kOperations.size(); ++operation) {
    for (size_t code = 0; code < kCodes.size(); ++code) {
      series_->requests[operation][code] = &requests.Add(
          {{"operation", kOperations[operation]}, {"code", StatusCodeToString(kCodes[code])}});
    }
  }
  auto& rows = prometheus::BuildCounter()
                   .Name("logitd_rows_total")
                   .Help("Rows served, or chains in Verify, by status.")
                   .Register(series_->registry);
  for (size_t status = 0; status < kRowStatuses.size(); ++status) {
    series_->rows[status] = &rows.Add({{"status", kRowStatuses[status]}});
  }
  series_->cpu_requests = &prometheus::BuildCounter()
                               .Name("logitd_cpu_requests_total")
                               .Help("Requests that a server with a GPU ran on the CPU.")
                               .Register(series_->registry)
                               .Add({});
  for (size_t stage = 0; stage < kStages.size(); ++stage) {
    const auto& [name, help] = kStages[stage];
    series_->stages[stage] = &prometheus::BuildHistogram()
                                  .Name(name)
                                  .Help(help)
                                  .Register(series_->registry)
                                  .Add({}, Buckets());
  }
}

Metrics::~Metrics() = default;

void Metrics::CountRequest(Operation operation, absl::StatusCode code) {
  const size_t index = (std::ranges::find(kCodes, code) - kCodes.begin()) % kCodes.size();
  series_->requests[static_cast<size_t>(operation)][index]->Increment();
}

void Metrics::CountRows(absl::Span<const int32_t> statuses) {
  for (size_t status = 0; status < kRowStatuses.size(); ++status) {
    const auto rows = std::ranges::count(statuses, static_cast<int32_t>(status));
    if (rows > 0) series_->rows[status]->Increment(static_cast<double>(rows));
  }
}

void Metrics::CountCpuRequest() { series_->cpu_requests->Increment(); }

void Metrics::Observe(Stage stage, absl::Duration time) {
  series_->stages[static_cast<size_t>(stage)]->Observe(absl::ToDoubleSeconds(time));
}

void Metrics::AddGauge(const std::string& name, const std::string& help,
                       std::function<double()> read) {
  auto& family = prometheus::BuildGauge().Name(name).Help(help).Register(series_->registry);
  series_->gauges.emplace_back(&family.Add({}), std::move(read));
}

std::string Metrics::Render() const {
  for (const auto& [gauge, read] : series_->gauges) gauge->Set(read());
  return prometheus::TextSerializer().Serialize(series_->registry.Collect());
}

}  // namespace logitd::telemetry
