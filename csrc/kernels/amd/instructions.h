// Thin wrappers of gfx950's instructions. They are builtins, never assembly, so that the compiler sees their hazards.
#pragma once

#include "kernels/common/device.h"

namespace tr8::amd {

template <class T, int N>
using Vector = T __attribute__((ext_vector_type(N)));

template <class T>
using InLds = __attribute__((address_space(3))) T;

template <class T>
using InGlobal = __attribute__((address_space(1))) T;

// What a lane moves in the widest load.
using Chunk = Vector<int, 4>;
constexpr int kChunkBytes = sizeof(Chunk);

// ---- Lanes and waves

TR8_DEVICE int wave_index() { return __builtin_amdgcn_readfirstlane(thread_index() / kWaveSize); }
TR8_DEVICE bool any_lane(bool condition) { return __builtin_amdgcn_ballot_w64(condition) != 0; }

// A NaN wins. Unlike max_number, it needs no instruction to quiet its inputs first.
TR8_DEVICE float maximum(float a, float b) { return __builtin_elementwise_maximum(a, b); }

// Over lanes l and l ^ 32.
TR8_DEVICE float maximum_of_halves(float value) {
  const auto bits = bit_cast<uint32_t>(value);
  const auto halves = __builtin_amdgcn_permlane32_swap(bits, bits, false, false);
  return maximum(bit_cast<float>(halves[0]), bit_cast<float>(halves[1]));
}

// Rounds four values to e4m3, the first in the lowest byte. It does not saturate: too large a value becomes NaN.
TR8_DEVICE int round_to_e4m3(float a, float b, float c, float d) {
  // The first conversion keeps half of some register, and `a` is one that need not be saved.
  const int low = __builtin_amdgcn_cvt_pk_fp8_f32(a, b, bit_cast<int>(a), false);
  return __builtin_amdgcn_cvt_pk_fp8_f32(c, d, low, true);
}

// ---- Waiting

// Keeps the compiler from moving instructions across this point.
TR8_DEVICE void pin_schedule() { __builtin_amdgcn_sched_barrier(0); }

// Waits until only this wave's newest `InFlight` global loads, and none of its LDS accesses, are outstanding.
template <int InFlight>
TR8_DEVICE void wait_for_memory() {
  static_assert(0 <= InFlight && InFlight < 64, "vmcnt has six bits");
  constexpr int kAnyExports = 0x70;
  pin_schedule();
  __builtin_amdgcn_s_waitcnt(InFlight % 16 | InFlight / 16 << 14 | kAnyExports);
}

// Waits for the other waves but, unlike sync_workgroup, not for memory.
TR8_DEVICE void barrier() {
  pin_schedule();
  __builtin_amdgcn_s_barrier();
  pin_schedule();
}

// Lets a lane read what another of its wave wrote to LDS. The hardware keeps that order; this tells the compiler.
TR8_DEVICE void order_lanes() {
  __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "wavefront");
  __builtin_amdgcn_wave_barrier();
}

template <int Priority>
TR8_DEVICE void set_priority() {
  pin_schedule();
  __builtin_amdgcn_s_setprio(Priority);
  pin_schedule();
}

// ---- Global memory to LDS. Only wait_for_memory orders these loads with the reads of what they bring.

// A range of global memory. A dword beyond it reads as 0, and is not fetched.
using Buffer = __amdgpu_buffer_rsrc_t;
constexpr uint32_t kBeyondAnyBuffer = 1U << 31;

TR8_DEVICE Buffer make_buffer(char* base, uint32_t bytes) {
  constexpr int kRawDwords = 0x20000;
  return __builtin_amdgcn_make_buffer_rsrc(base, 0, bytes, kRawDwords);
}

// Lane l copies the chunk at its own `offset` to run[l]. The whole wave names the same run.
TR8_DEVICE void load_chunks_to_lds(Chunk* run, const Buffer& buffer, uint32_t offset) {
  __builtin_amdgcn_raw_ptr_buffer_load_lds(buffer, (InLds<Chunk>*)run, kChunkBytes, static_cast<int>(offset), 0, 0, 0);
}

// Lane l copies the element at its own `address` to the low bytes of run[l].
template <int Bytes>
TR8_DEVICE void load_elements_to_lds(uint32_t* run, char* address) {
  auto* from = (InGlobal<char>*)address;
  auto* to = (InLds<uint32_t>*)run;
  // The builtin takes its size only as a literal.
  if constexpr (Bytes == 1) __builtin_amdgcn_global_load_lds(from, to, 1, 0, 0);
  if constexpr (Bytes == 2) __builtin_amdgcn_global_load_lds(from, to, 2, 0, 0);
  if constexpr (Bytes == 4) __builtin_amdgcn_global_load_lds(from, to, 4, 0, 0);
}

// ---- LDS to registers

// ds_read_b64_tr_b8. Every lane must be active, and names 8 bytes. Each 16 lanes name an 8 x 16 matrix between them,
// and each gets a column of it:
//
//                 columns 0-7   columns 8-15                      lane 0   lane 1   ...   lane 15
//        row 0  [   lane 0    |    lane 1    ]           byte 0   (0, 0)   (0, 1)         (0, 15)
//        row 1  [   lane 2    |    lane 3    ]    ->     byte 1   (1, 0)   (1, 1)         (1, 15)
//         ...                                             ...
//        row 7  [   lane 14   |    lane 15   ]           byte 7   (7, 0)   (7, 1)         (7, 15)
//
// `__restrict__` gives the read alias information. Without any, clang drains all loads to LDS before it.
TR8_DEVICE Vector<int, 2> read_transposed_bytes(const char* __restrict__ address) {
  return __builtin_amdgcn_ds_read_tr8_b64_v2i32((InLds<Vector<int, 2>>*)address);
}

}  // namespace tr8::amd
