#include "sim/bindings.h"

#include <pybind11/stl.h>

#include <tuple>

#include "sim/simulator.h"

namespace py = pybind11;

namespace tr8::sim {
namespace {

using Extent = std::array<unsigned, 3>;

Counters run(const CodeObject& code, const std::string& kernel, const Extent& grid, const Extent& block,
             const std::string& arguments, const std::vector<std::tuple<std::uintptr_t, std::size_t, bool>>& memory,
             unsigned dynamic_lds_bytes, const std::vector<std::uint64_t>& workgroups,
             std::uint64_t instruction_limit) {
  std::vector<Region> regions;
  regions.reserve(memory.size());
  for (const auto& [address, size, writable] : memory) regions.push_back({address, size, writable});
  return code.run({kernel, grid, block, dynamic_lds_bytes, std::as_bytes(std::span(arguments)), regions, workgroups,
                   instruction_limit});
}

}  // namespace

void bind(py::module_& module) {
  py::register_exception<Fault>(module, "SimulatorFault", PyExc_RuntimeError).doc() =
      "A simulated kernel broke a rule. The message names the kernel, the instruction and its address.";

  py::class_<Counters>(module, "Counters", "What one simulated launch did.")
      .def_readonly("instructions", &Counters::instructions, "Executions by a wave, per mnemonic.")
      .def_readonly("lds_conflict_cycles", &Counters::lds_conflict_cycles,
                    "Modelled cycles lost to LDS bank conflicts.")
      .def_readonly("bytes_loaded", &Counters::bytes_loaded, "Bytes that vector loads read from global memory.")
      .def_readonly("bytes_stored", &Counters::bytes_stored, "Bytes written to global memory.");

  py::class_<CodeObject>(module, "CodeObject", "An AMD code object, from the text that tools/listing.py makes of it.")
      .def(py::init<const std::string&>(), py::arg("listing"))
      .def("run", &run, py::arg("kernel"), py::arg("grid"), py::arg("block"), py::arg("arguments"), py::arg("regions"),
           py::kw_only(), py::arg("dynamic_lds_bytes") = 0, py::arg("workgroups") = Launch{}.workgroups,
           py::arg("instruction_limit") = Launch{}.instruction_limit, py::call_guard<py::gil_scoped_release>(),
           "Runs a kernel on host memory. `regions` holds (address, size, writable) for all that it may touch, and "
           "`workgroups` the flat ids to run, in order; empty means all.");
}

}  // namespace tr8::sim
