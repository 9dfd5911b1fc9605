// Writes a request, and reads its reply, many times over without the interpreter.
//
// It knows protobuf's encoding, but no message: logitd/_program.py says what goes where. It holds
// the addresses of arrays, and Python runs it only while those are alive.
#pragma once

#include <nanobind/nanobind.h>

namespace logitd::python {

void DefineProgram(nanobind::module_& module);

}  // namespace logitd::python
