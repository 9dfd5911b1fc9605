#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/api/backend.h"

namespace logitd::app {

using Backends = std::vector<std::unique_ptr<Backend>>;

// `choice` is auto, cpu, cuda, or cuda: with a list of device numbers. `cuda` is device 0, and
// `auto` is `cuda` where that works and `cpu` elsewhere.
absl::StatusOr<Backends> OpenDevices(absl::string_view choice, int cpu_threads);

}  // namespace logitd::app
