// 8-bit tiles in shared memory, and the moves from them to wgmma's A operand in either layout.
//
// A warp's Fragment is 16 rows by 32 of K. With g = lane / 4 and t = lane % 4, word 2c + h holds k = 16c + 4t ... + 3
// of row fragment_row(g, h). ldmatrix.trans moves pairs of bytes, so each lane gets two neighbouring rows:
//
//   in the tile        ldmatrix.trans        prmt
//   k0: r0 r1          k0r0 k0r1 k1r0 k1r1   k0r0 k1r0 k2r0 k3r0
//   k1: r0 r1    ->                     ->
//   k2: r0 r1          k2r0 k2r1 k3r0 k3r1   k0r1 k1r1 k2r1 k3r1
//   k3: r0 r1
#pragma once

#include "kernels/hopper/wgmma.h"

namespace tr8::hopper {

constexpr int kTileK = 128;
constexpr int kFragmentRows = 16, kFragmentsPerTileK = kTileK / kMmaK;

using Fragments = Fragment[kFragmentsPerTileK];

// Starts sums = a * b + (add ? sums : 0) over a tile's whole K, as one group for mma_wait.
template <Format FA, Format FB, int N>
TR8_DEVICE void start_product(Sum<FA> (&sums)[N], const Fragments& a, SharedOperand b, bool add) {
  mma_begin();
#pragma unroll
  for (int i = 0; i < kFragmentsPerTileK; ++i) mma<FA, FB>(sums, a[i], b.at(0, i * kMmaK), add || i > 0);
  mma_commit();
}

// Lanes 16 to 31 take their two rows in the other order, which keeps the rows of each 8 x 16 matrix on different banks.
TR8_DEVICE int fragment_row(int g, int h) { return 2 * g + (h ^ (g >> 2)); }

// Rows of `Width` bytes, with their 16-byte pieces in the order that the copy engine and wgmma both know.
template <int Rows, int Width = 128>
struct alignas(1024) Tile {
  char bytes[Rows * Width];

  static TR8_DEVICE uint32_t offset(uint32_t row, uint32_t byte) {
    return row * Width + (byte ^ row % 8 * Width / 128 * 16);
  }

  TR8_DEVICE uint32_t address(int row, int byte) const { return shared_address(bytes) + offset(row, byte); }

  template <class T>
  TR8_DEVICE T& at(uint32_t row, uint32_t byte) {
    return *reinterpret_cast<T*>(bytes + offset(row, byte));
  }
};

// Where this lane points for the fragment at (first_row, first_k) of a tile that is contiguous along K.
template <int Rows>
TR8_DEVICE uint32_t fragment_address(const Tile<Rows>& tile, int first_row, int first_k) {
  const int lane = lane_index();
  return tile.address(fragment_row(lane % 8, lane / 8 % 2), lane / 16 * 16 ^ first_k) + first_row * kTileK;
}

enum class KOrder : uint8_t {
  natural,
  // k = 2t, 2t + 1, 2t + 8, 2t + 9 stand where 4t ... 4t + 3 would: the order in which a thread holds wgmma's sums, so
  // that those can be the next product's other operand as they lie.
  as_summed,
};

// The fragment at (first_row, first_k) of a tile whose rows are the values of k.
template <KOrder Order, int Width>
TR8_DEVICE Fragment load_transposed(const Tile<kTileK, Width>& tile, int first_row, int first_k) {
  const int lane = lane_index();
  int k = lane;
  uint32_t first = 0x6420;
  if constexpr (Order == KOrder::natural) {
    // Lanes with t >= 2 get their later pair of k first, which again is for the banks' sake.
    const int t = lane % 8 / 2, matrix = lane / 8;
    k = 16 * (matrix / 2) + 4 * t + 2 * (matrix % 2 ^ t / 2) + lane % 2;
    if (lane & 2) first = 0x2064;
  }
  if (lane & 16) first ^= 0x1111;
  const uint32_t second = first ^ 0x1111;
  const auto [w] = load_matrices<true>(tile.address(k, first_row) + first_k * Width);
  return {permute_bytes(w[0], w[1], first), permute_bytes(w[0], w[1], second), permute_bytes(w[2], w[3], first),
          permute_bytes(w[2], w[3], second)};
}

// Makes the first `Rows` columns of `from` the rows of `to`, for an operand that wgmma must find in shared memory.
// `Warps` warps share the work, with `InFlight` fragments at a time each.
template <KOrder Order, int Rows, int Warps, int InFlight, int ToRows>
TR8_DEVICE void transpose_tile(const Tile<kTileK>& from, Tile<ToRows>& to, int warp) {
  constexpr int kFragments = Rows / kFragmentRows / Warps * kFragmentsPerTileK;
  const auto row = [&](int i) { return (i / kFragmentsPerTileK * Warps + warp) * kFragmentRows; };
  const auto k = [](int i) { return i % kFragmentsPerTileK * kMmaK; };
#pragma unroll
  for (int first = 0; first < kFragments; first += InFlight) {
    Fragment fragments[InFlight];
#pragma unroll
    for (int i = 0; i < InFlight; ++i) fragments[i] = load_transposed<Order>(from, row(first + i), k(first + i));
#pragma unroll
    for (int i = 0; i < InFlight; ++i) store_matrices(fragment_address(to, row(first + i), k(first + i)), fragments[i]);
  }
  fence_for_async_readers();
}

}  // namespace tr8::hopper
