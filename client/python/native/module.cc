// logitd._native: validates a call and runs it on the CPU or on the caller's CUDA stream. It
// also speeds up the clients' repeated calls; see program.h.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <unistd.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "client/python/native/fields.h"
#include "client/python/native/program.h"
#include "kernels/api/validate.h"
#include "kernels/cpu/backend.h"
#if LOGITD_HAS_CUDA
#include "kernels/cuda/launch.h"
#endif

namespace logitd::python {
namespace {

namespace nb = nanobind;

[[noreturn]] void Raise(const char* type, const std::string& message) {
  PyErr_SetString(nb::module_::import_("logitd.errors").attr(type).ptr(), message.c_str());
  throw nb::python_error();
}

void Check(const absl::Status& status) {
  if (status.ok()) return;
  Raise(absl::IsInvalidArgument(status) ? "InvalidArgumentError" : "Error",
        std::string(status.message()));
}

// The CPU back end, with a lane for each Python thread that is inside it. The GIL guards it.
class Cpu {
 public:
  explicit Cpu(int threads) : threads_(threads) {}
  Cpu(const Cpu&) = delete;
  Cpu& operator=(const Cpu&) = delete;
  ~Cpu() { AbandonIfForked(); }

  std::string Name() { return Started().backend->Info().name; }

  void Run(const Call& call) {
    State& state = Started();
    if (state.idle.empty()) {
      auto created = state.backend->NewLane();
      Check(created.status());
      state.idle.push_back(*std::move(created));
    }
    std::unique_ptr<Lane> lane = std::move(state.idle.back());
    state.idle.pop_back();
    absl::Status status;
    {
      const nb::gil_scoped_release release;
      status = Validate(call, Memory::kHost);
      if (status.ok()) status = lane->Run(call);
    }
    state.idle.push_back(std::move(lane));
    Check(status);
  }

 private:
  struct State {
    pid_t process;
    std::unique_ptr<Backend> backend;
    std::vector<std::unique_ptr<Lane>> idle;
  };

  // A forked child has none of its parent's threads, so it can neither use them nor join them.
  void AbandonIfForked() {
    if (state_ != nullptr && state_->process != getpid()) std::ignore = state_.release();
  }

  State& Started() {
    AbandonIfForked();
    if (state_ == nullptr) {
      state_ = std::make_unique<State>(State{getpid(), cpu::NewBackend(threads_)});
    }
    return *state_;
  }

  int threads_;
  std::unique_ptr<State> state_;
};

#if LOGITD_HAS_CUDA
void Check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  Raise("Error", std::string("CUDA: ") + cudaGetErrorString(error));
}

class DeviceScope {
 public:
  explicit DeviceScope(int device) : device_(device) {
    Check(cudaGetDevice(&previous_));
    if (previous_ != device_) Check(cudaSetDevice(device_));
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }

 private:
  int device_;
  int previous_ = 0;
};
#endif

// The fields that many calls share. Each method lays one call's fields and outputs over a copy.
class SharedCall {
 public:
  SharedCall(std::string_view operation, const nb::dict& fields) : call_(EmptyCall(operation)) {
    SetInputs(call_, fields);
  }

  void Run(const nb::dict& fields, const nb::dict& outputs, Cpu& cpu) const {
    cpu.Run(With(fields, outputs));
  }

  [[nodiscard]] std::string Explain(const nb::dict& fields, const nb::dict& outputs,
                                    int64_t row) const {
    const Call call = With(fields, outputs);
    Check(Validate(call, Memory::kHost));
    return ExplainInvalidRow(call, row);
  }

#if LOGITD_HAS_CUDA
  void Launch(const nb::dict& fields, const nb::dict& outputs, int device, uintptr_t stream,
              nb::handle allocate) const {
    const Call call = With(fields, outputs);
    Check(Validate(call, Memory::kDevice));
    const DeviceScope scope(device);
    std::visit(
        [&](const auto& operation) {
          // Dropping the scratch on return is safe: torch reuses it only later on this stream.
          const size_t bytes = cuda::ScratchBytes(operation);
          const nb::object scratch = bytes > 0 ? allocate(bytes) : nb::none();
          // NOLINTNEXTLINE(performance-no-int-to-ptr): torch gives streams as integers.
          Check(cuda::Launch(operation, Address(scratch), reinterpret_cast<cudaStream_t>(stream)));
        },
        call);
  }
#endif

 private:
  [[nodiscard]] Call With(const nb::dict& fields, const nb::dict& outputs) const {
    Call call = call_;
    SetInputs(call, fields);
    SetOutputs(call, outputs);
    return call;
  }

  Call call_;
};

void Define(nb::module_& module) {
  // A sampler that a program keeps until it exits is no leak.
  nb::set_leak_warnings(false);
  module.attr("VERSION") = LOGITD_VERSION;
  module.attr("HAS_CUDA") = LOGITD_HAS_CUDA != 0;
  nb::dict limits;
  limits["max_rows"] = int{LOGITD_MAX_ROWS};
  limits["max_columns"] = int{LOGITD_MAX_COLUMNS};
  limits["max_draws"] = int{LOGITD_MAX_DRAWS};
  limits["max_top_logprobs"] = int{LOGITD_MAX_TOP_LOGPROBS};
  limits["max_top_k"] = int{LOGITD_MAX_TOP_K};
  module.attr("LIMITS") = limits;

  DefineProgram(module);
  nb::class_<Cpu>(module, "Cpu").def(nb::init<int>()).def("name", &Cpu::Name);
  nb::class_<SharedCall> call(module, "Call");
  call.def(nb::init<std::string_view, const nb::dict&>())
      .def("run", &SharedCall::Run)
      .def("explain", &SharedCall::Explain);
#if LOGITD_HAS_CUDA
  call.def("launch", &SharedCall::Launch);
#endif
}

}  // namespace
}  // namespace logitd::python

NB_MODULE(_native, module) { logitd::python::Define(module); }  // NOLINT
