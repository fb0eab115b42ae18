// The order in which workgroups take the tiles of a GEMM.
#pragma once

#include "kernels/common/device.h"

namespace tr8 {

struct GemmTile {
  Batch batch;
  int x, y;  // The first index along each side.
  int k_begin, k_end;
  int split;

  TR8_DEVICE char* out(const GemmParams& p, int at_x, int at_y) const {
    return p.out.at(batch, at_x, at_y) + split * p.split_stride;
  }
};

TR8_DEVICE uint32_t count_tiles(const GemmParams& p) {
  return static_cast<uint32_t>(p.x.tiles) * p.y.tiles * p.splits * p.batch.inner * p.batch.outer;
}

// Tiles run down bands that are `Band` tiles wide along x, so that those in flight together cover a near-square patch
// and find each other's operands in L2:      x ->  0 1 2 |  9 10
//                                          y |     3 4 5 | 11 12
//                                            v     6 7 8 | 13 14
template <int TileX, int TileY, int Band>
TR8_DEVICE GemmTile tile_at(const GemmParams& p, uint32_t index) {
  auto in_matrix = static_cast<uint32_t>(take_digit(index, p.x.tiles * p.y.tiles));
  const int split = take_digit(index, p.splits);
  auto in_band = static_cast<uint32_t>(take_digit(in_matrix, Band * p.y.tiles));
  const int first_x = static_cast<int>(in_matrix) * Band;
  const int x = first_x + take_digit(in_band, lesser(Band, p.x.tiles - first_x));
  const int k_begin = split * p.split_k;
  return {.batch = batch_at(index, p.batch),
          .x = x * TileX,
          .y = static_cast<int>(in_band) * TileY,
          .k_begin = k_begin,
          .k_end = k_begin + lesser(p.split_k, p.k - k_begin),
          .split = split};
}

}  // namespace tr8
