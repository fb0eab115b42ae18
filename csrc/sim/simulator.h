// Runs AMD code objects on the CPU, more strictly than the hardware does. See docs/simulator.md.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace tr8::sim {

// The kernel broke a rule. The message names the kernel, the address and the instruction.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Host memory that a launch may touch.
struct Region {
  std::uintptr_t address;
  std::size_t size;
  bool writable;
};

// What hipModuleLaunchKernel takes, and the memory that stands for the device's.
struct Launch {
  std::string kernel;
  std::array<unsigned, 3> grid{1, 1, 1};
  std::array<unsigned, 3> block{1, 1, 1};
  unsigned dynamic_lds_bytes = 0;
  std::span<const std::byte> arguments;
  std::span<const Region> regions;
  std::vector<std::uint64_t> workgroups;          // Flat ids to run, in this order. Empty means all.
  std::uint64_t instruction_limit = 100'000'000;  // For each wave, so that an endless loop faults.
};

struct Counters {
  std::map<std::string, std::uint64_t> instructions;  // Executions by a wave, per mnemonic.
  std::uint64_t lds_conflict_cycles = 0;
  std::uint64_t bytes_loaded = 0;
  std::uint64_t bytes_stored = 0;
};

class CodeObject {
 public:
  // `listing` is the text that tools/listing.py makes of a linked code object.
  explicit CodeObject(const std::string& listing);
  ~CodeObject();

  // Safe to call from several threads.
  Counters run(const Launch& launch) const;

 private:
  struct Kernels;
  std::unique_ptr<Kernels> kernels_;
};

}  // namespace tr8::sim
