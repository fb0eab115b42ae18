// Adds the int32 partial sums of a split GEMM in a fixed order and applies the epilogue. With no splits, it is the GEMM
// of K = 0.
#pragma once

#include "kernels/common/epilogue.h"
#include "kernels/common/sweep.h"

namespace tr8 {

struct Reduce : SweepKernel<ReduceParams> {
  static constexpr int kResident = 2;

  static TR8_DEVICE void run(const ReduceParams& p) {
    const Place place = place_in(p.sweep);
    if (place.count <= 0) return;

    int64_t sums[kRun] = {};
    for (int split = 0; split < p.splits; ++split) {
      const char* address = p.partials.at(place.batch, place.row, place.col) + split * p.split_stride;
      const auto partial = Packed<Format::int32, kRun>::load(address, p.partials.col_stride, place.count);
#pragma unroll
      for (int i = 0; i < kRun; ++i) sums[i] += static_cast<int32_t>(partial[i]);
    }

    Affine x[1], y[kRun];
    load_affines(p.x, place.batch, x, [&](int) { return place.row; });
    load_affines(p.y, place.batch, y, [&](int i) { return place.col + i; });
    float values[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i) values[i] = finish(static_cast<float>(sums[i]), x[0], y[i]);
    // An int32 output comes here only for K = 0, and its zeros have the bits of fp32's.
    store_run<FloatFormats>(p.out, place.batch, place.row, place.col, place.count, values);
  }
};

}  // namespace tr8
