#include "kernels/abi/logitd.h"

#include <memory>
#include <mutex>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "kernels/api/validate.h"
#include "kernels/cpu/backend.h"
#include "kernels/cuda/enqueue.h"

// Lends each concurrent caller a lane.
struct LogitdCpu {
 public:
  explicit LogitdCpu(int threads) : backend_(logitd::cpu::NewBackend(threads)) {}

  absl::Status Run(const logitd::Call& call) {
    absl::StatusOr<std::unique_ptr<logitd::Lane>> lane = Borrow();
    if (!lane.ok()) return lane.status();
    absl::Status status = (*lane)->Run(call);
    const std::lock_guard lock(mutex_);
    idle_.push_back(*std::move(lane));
    return status;
  }

 private:
  absl::StatusOr<std::unique_ptr<logitd::Lane>> Borrow() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return backend_->NewLane();
    std::unique_ptr<logitd::Lane> lane = std::move(idle_.back());
    idle_.pop_back();
    return lane;
  }

  std::unique_ptr<logitd::Backend> backend_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<logitd::Lane>> idle_;
};

namespace logitd {
namespace {

thread_local std::string last_error;

// Runs the body if no argument is null, and lets no exception into C.
LogitdCode Guarded(auto body, const auto*... arguments) {
  try {
    const absl::Status status = ((arguments != nullptr) && ...)
                                    ? body()
                                    : absl::InvalidArgumentError("an argument is null");
    if (!status.ok()) last_error = std::string(status.message());
    return static_cast<LogitdCode>(status.code());
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
    return LOGITD_RESOURCE_EXHAUSTED;
  }
}

LogitdCode RunOnCpu(LogitdCpu* cpu, const auto* operation) {
  const auto run = [&] {
    const Call call = *operation;
    const absl::Status status = Validate(call, Memory::kHost);
    return status.ok() ? cpu->Run(call) : status;
  };
  return Guarded(run, cpu, operation);
}

int64_t RowsOf(const auto& call) { return call.logits.rows; }
int64_t RowsOf(const LogitdTopKCall& call) { return call.scores.rows; }
int64_t RowsOf(const LogitdVerifyCall& call) { return call.chains; }

const char* Explain(const auto* call, int64_t row) {
  const auto explain = [&] {
    if (absl::Status status = Validate(*call, Memory::kHost); !status.ok()) return status;
    const bool exists = row >= 0 && row < RowsOf(*call);
    return absl::InvalidArgumentError(exists ? ExplainInvalidRow(*call, row) : "no such row");
  };
  Guarded(explain, call);
  return last_error.c_str();
}

LogitdCode Scratch(const auto* call, size_t* bytes) {
  const auto measure = [&] {
    const absl::StatusOr<size_t> needed = cuda::CheckedScratchBytes(*call);
    *bytes = needed.value_or(0);
    return needed.status();
  };
  return Guarded(measure, call, bytes);
}

LogitdCode Launch(const auto* call, void* scratch, size_t scratch_bytes, void* stream) {
  return Guarded([&] { return cuda::Enqueue(*call, scratch, scratch_bytes, stream); }, call);
}

}  // namespace
}  // namespace logitd

const char* logitd_version() { return LOGITD_VERSION; }

const char* logitd_last_error() { return logitd::last_error.c_str(); }

LogitdCode logitd_cpu_create(int threads, LogitdCpu** cpu) {
  const auto create = [&] {
    if (threads < 0) return absl::InvalidArgumentError("threads must be >= 0");
    *cpu = new LogitdCpu(threads);
    return absl::OkStatus();
  };
  return logitd::Guarded(create, cpu);
}

void logitd_cpu_destroy(LogitdCpu* cpu) { delete cpu; }

#define LOGITD_DEFINE_OPERATION(name, Call)                                                        \
  void name##_init(Call* call) { *call = {}; }                                                     \
  LogitdCode name(LogitdCpu* cpu, const Call* call) { return logitd::RunOnCpu(cpu, call); }        \
  const char* name##_explain(const Call* call, int64_t row) { return logitd::Explain(call, row); } \
  LogitdCode name##_scratch(const Call* call, size_t* bytes) {                                     \
    return logitd::Scratch(call, bytes);                                                           \
  }                                                                                                \
  LogitdCode name##_launch(const Call* call, void* scratch, size_t scratch_bytes, void* stream) {  \
    return logitd::Launch(call, scratch, scratch_bytes, stream);                                   \
  }

LOGITD_DEFINE_OPERATION(logitd_sample, LogitdSampleCall)
LOGITD_DEFINE_OPERATION(logitd_filter, LogitdFilterCall)
LOGITD_DEFINE_OPERATION(logitd_top_k, LogitdTopKCall)
LOGITD_DEFINE_OPERATION(logitd_verify, LogitdVerifyCall)
