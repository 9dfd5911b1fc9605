// Fills a call from the fields of logitd/_fields.py, whose types and sizes Python has checked.
#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

#include "kernels/api/backend.h"

namespace logitd::python {

Call EmptyCall(std::string_view operation);

// The call points into the arrays, which the caller keeps alive.
void SetInputs(Call& call, const nanobind::dict& fields);
void SetOutputs(Call& call, const nanobind::dict& arrays);

LogitdInts IntsOf(nanobind::handle array);
LogitdLists ListsOf(nanobind::handle lists);

// The first element of a NumPy array or a torch tensor, or null for None.
void* Address(nanobind::handle array);

}  // namespace logitd::python
