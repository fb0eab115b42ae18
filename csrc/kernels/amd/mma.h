// The matrix unit at its full rate: sums[a][b] += sum over k of A[a][k] * B[b][k], for a square block of a and b.
#pragma once

#include <type_traits>

#include "kernels/amd/instructions.h"

namespace tr8::amd {

// A lane's share of an operand: two chunks of one row.
struct Fragment {
  Chunk chunks[2];
};

// Where a block's elements are. The wave is cut into groups of `Side` lanes, and a lane's place in its group is its row
// of A, its row of B and its b in the sums. Its group selects its k, and its a.
template <int Side>
struct MmaShape {
  static_assert(Side == 16 || Side == 32);
  static constexpr int kSide = Side;
  static constexpr int kGroups = kWaveSize / Side;
  static constexpr int kDepth = kGroups * sizeof(Fragment);
  static constexpr int kSums = Side / kGroups;  // In each lane.

  static TR8_DEVICE int place() { return lane_index() % Side; }
  static TR8_DEVICE int group() { return lane_index() / Side; }

  // The first k of a fragment's chunk, and the first a of each four sums, in the lanes of `group`.
  static constexpr int k_of(int chunk, int group) { return kChunkBytes * (chunk * kGroups + group); }
  static constexpr int a_of(int quad, int group) { return 4 * (quad * kGroups + group); }
};

template <Format A, Format B, int Side>
struct Mma : MmaShape<Side> {
  static_assert((A == Format::int8) == (B == Format::int8), "int8 pairs only with int8");
  using Sum = std::conditional_t<A == Format::int8, int, float>;
  using Sums = Vector<Sum, MmaShape<Side>::kSums>;

  static TR8_DEVICE void accumulate(Sums& sums, const Fragment& a, const Fragment& b) {
    if constexpr (A == Format::int8) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if constexpr (Side == 16) sums = __builtin_amdgcn_mfma_i32_16x16x64_i8(a.chunks[i], b.chunks[i], sums, 0, 0, 0);
        if constexpr (Side == 32) sums = __builtin_amdgcn_mfma_i32_32x32x32_i8(a.chunks[i], b.chunks[i], sums, 0, 0, 0);
      }
    } else {
      constexpr int kCodeA = A == Format::e5m2, kCodeB = B == Format::e5m2;
      const auto all_a = bit_cast<Vector<int, 8>>(a), all_b = bit_cast<Vector<int, 8>>(b);
      // A constant 0 for both scales selects the instruction that has none.
      if constexpr (Side == 16) {
        sums = __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(all_a, all_b, sums, kCodeA, kCodeB, 0, 0, 0, 0);
      } else {
        sums = __builtin_amdgcn_mfma_scale_f32_32x32x64_f8f6f4(all_a, all_b, sums, kCodeA, kCodeB, 0, 0, 0, 0);
      }
    }
  }
};

}  // namespace tr8::amd
