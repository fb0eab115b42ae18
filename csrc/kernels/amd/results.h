// A wave's sums on their way out. The matrix unit leaves them scattered, four neighbours to a lane; a pass through LDS
// gives each lane eight, and neighbouring lanes a whole cache line. It also lets an epilogue be one short loop.
#pragma once

#include "kernels/amd/mma.h"

namespace tr8::amd {

// Belongs to one wave. A row holds the sums that share a row of the instruction's B.
template <class Op, int Rows, int Cols>
class ResultTile {
 public:
  static constexpr int kRun = 8;
  using Run = Op::Sum[kRun];

  // Takes the block that starts at this row and column.
  TR8_DEVICE void put(int row, int col, const Op::Sums& sums) {
#pragma unroll
    for (int i = 0; i < Op::kSums / 4; ++i) {
      const Quad quad = {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]};
      at(row + Op::place(), col + Op::a_of(i, Op::group())) = quad;
    }
  }

  // Where each of this lane's runs starts in its row.
  static TR8_DEVICE int lane_col() { return lane_index() % kLanesPerRow * kRun; }

  // Calls `body(row, run)` for this lane's runs in the first `rows` rows.
  template <class Body>
  TR8_DEVICE void for_each_run(int rows, Body body) {
    order_lanes();
#pragma nounroll
    for (int row = lane_index() / kLanesPerRow; row < lesser(rows, Rows); row += kWaveSize / kLanesPerRow) {
      const Quad low = at(row, lane_col()), high = at(row, lane_col() + 4);
      const Run run = {low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
      body(row, run);
    }
    order_lanes();
  }

 private:
  static_assert(Cols == 32 || Cols == 64, "the swizzle suits these widths");
  static constexpr int kLanesPerRow = Cols / kRun;
  using Quad = Vector<typename Op::Sum, 4>;

  // Swizzled against bank conflicts. A write is served 8 rows at a time, so each of 8 rows has its own mask. A read
  // takes every other quad of rows 0 and 3 together (0 and 6, if they are short), so those masks differ in bit 0.
  TR8_DEVICE Quad& at(unsigned row, unsigned col) { return quads_[row][col / 4 ^ row % 8 ^ row / 4 % 2]; }

  Quad quads_[Rows][Cols / 4];
};

}  // namespace tr8::amd
