#pragma once

#include <pybind11/pybind11.h>

namespace tr8::sim {

// Adds CodeObject, Counters and SimulatorFault to the module.
void bind(pybind11::module_& module);

}  // namespace tr8::sim
