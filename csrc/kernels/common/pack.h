// Copies an 8-bit operand that no matrix kernel can read in place into aligned rows, padded with zeros.
#pragma once

#include "kernels/common/formats.h"
#include "kernels/common/sweep.h"

namespace tr8 {

struct Pack : SweepKernel<SweepParams> {
  static_assert(kRun == kRowAlignment, "a row's last run must fill its padding");

  static TR8_DEVICE void run(const SweepParams& p) {
    const Place place = place_in(p.sweep);
    if (place.count <= 0) return;
    using Bytes = Packed<Format::int8, kRun>;
    *reinterpret_cast<Bytes*>(p.out.at(place.batch, place.row, place.col)) =
        Bytes::load(p.in.at(place.batch, place.row, place.col), p.in.col_stride, place.count);
  }
};

}  // namespace tr8
