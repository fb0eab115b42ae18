// Where a thread of a streaming kernel stands in its batch of matrices.
#pragma once

#include "kernels/common/device.h"

namespace tr8 {

struct Place {
  Batch batch;
  int row, col;
  int count;  // The columns from `col` to the end of the workgroup's span; not positive for a thread with no work.
  int lane, lanes;
};

TR8_DEVICE Place place_in(const Sweep& sweep) {
  uint32_t index = workgroup_index();
  const auto take = [&](Divisor size) {
    const uint32_t rest = size.divide(index), digit = index - rest * size.value;
    index = rest;
    return static_cast<int32_t>(digit);
  };
  const int first_col = take(sweep.col_tiles) * sweep.span;
  const int first_row = take(sweep.row_tiles) * (kSweepThreads >> sweep.lane_shift);
  const int lanes = 1 << sweep.lane_shift;
  const int lane = thread_index() & (lanes - 1);
  const int row = first_row + (thread_index() >> sweep.lane_shift);
  const int count = row < sweep.rows ? lesser(sweep.span, sweep.cols - first_col) - lane * kRun : 0;
  const int inner = take(sweep.inner_batch);
  return {{static_cast<int32_t>(index), inner}, row, first_col + lane * kRun, count, lane, lanes};
}

template <class Params>
struct SweepKernel {
  using Arguments = Params;
  static constexpr int kThreads = kSweepThreads;
  static constexpr int kResident = 4;
};

}  // namespace tr8
