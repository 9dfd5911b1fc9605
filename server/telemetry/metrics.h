// What the server counts and times. Safe from any thread; no label holds a caller's text.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"

namespace logitd::telemetry {

// kUnknown is for a request that was refused before its operation was read.
enum class Operation { kSample, kFilter, kTopK, kVerify, kUnknown };

enum class Stage { kQueue, kCopy, kKernel };

class Metrics {
 public:
  Metrics();
  ~Metrics();

  // Once for each request, refused or served.
  void CountRequest(Operation operation, absl::StatusCode code);

  // The LogitdRowStatus values of a served request.
  void CountRows(absl::Span<const int32_t> statuses);

  // One that a server with a GPU ran on the CPU.
  void CountCpuRequest();

  void Observe(Stage stage, absl::Duration time);

  // A value that is read at each scrape. Not while another thread may call Render.
  void AddGauge(const std::string& name, const std::string& help, std::function<double()> read);

  // In Prometheus's text format.
  [[nodiscard]] std::string Render() const;

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace logitd::telemetry
