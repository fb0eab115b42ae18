// The kernels that exist, and what the planner knows of the chips that they run on.
#pragma once

#include <span>
#include <string_view>
#include <variant>

#include "kernels/common/params.h"

namespace tr8 {

// A row of tools/table.py.
struct Kernel {
  std::string_view name, target, config;
  int threads;
  int resident;  // Workgroups that fit on one compute unit.
  std::variant<std::monostate, GemmSpec, AttentionSpec> spec;
};

struct Architecture {
  std::string_view name;
  bool amd;
  int typical_compute_units;  // What the simulator stands for.
  int macs_per_cycle;         // 8-bit multiply-adds of one compute unit.
  int load_bytes_per_cycle;   // From L2 to one compute unit; a rough figure that only ranks tiles.
  int64_t max_row_stride;     // Bytes. AMD kernels address a tile of up to 256 rows with 31 bits.
  std::span<const Kernel> kernels;
};

struct Target {
  const Architecture& architecture;
  int compute_units;
};

const Architecture* find_architecture(std::string_view name);  // Null if tr8 has no kernels for it.

}  // namespace tr8
