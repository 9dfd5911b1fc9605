#include "server/app/devices.h"

#include <spdlog/spdlog.h>

#include <set>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/cpu/backend.h"
#include "kernels/cuda/backend.h"

namespace logitd::app {
namespace {

Backends OpenCpu(int threads) {
  Backends backends;
  backends.push_back(cpu::NewBackend(threads));
  return backends;
}

absl::StatusOr<Backends> OpenGpus(const std::set<int>& devices) {
  const absl::StatusOr<int> count = cuda::DeviceCount();
  if (!count.ok()) return count.status();
  Backends backends;
  for (const int device : devices) {
    if (device >= *count) {
      return absl::FailedPreconditionError(
          absl::StrCat("there is no GPU ", device, ": CUDA sees ", *count));
    }
    auto backend = cuda::NewBackend(device);
    if (!backend.ok()) return backend.status();
    backends.push_back(*std::move(backend));
  }
  return backends;
}

}  // namespace

absl::StatusOr<Backends> OpenDevices(absl::string_view choice, int cpu_threads) {
  if (choice == "cpu") return OpenCpu(cpu_threads);
  if (choice == "cuda") return OpenGpus({0});
  if (choice == "auto") {
    absl::StatusOr<Backends> gpus = OpenGpus({0});
    if (gpus.ok()) return gpus;
    spdlog::info("--device=auto chose the CPU: {}", std::string(gpus.status().message()));
    return OpenCpu(cpu_threads);
  }
  bool valid = absl::ConsumePrefix(&choice, "cuda:");
  std::set<int> devices;
  for (const absl::string_view number : absl::StrSplit(choice, ',')) {
    int device = 0;
    valid =
        valid && absl::SimpleAtoi(number, &device) && device >= 0 && devices.insert(device).second;
  }
  if (!valid) {
    return absl::InvalidArgumentError("expected auto, cpu, cuda, or distinct GPUs as in cuda:0,1");
  }
  return OpenGpus(devices);
}

}  // namespace logitd::app
