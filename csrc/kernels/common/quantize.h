// Kernels that move between floats and scaled 8-bit values.
#pragma once

#include <cfloat>

#include "kernels/common/formats.h"
#include "kernels/common/sweep.h"

namespace tr8 {

// Magnitudes are compared as integers, where NaN is the largest of all and so is never lost.
TR8_DEVICE uint32_t magnitude(float value, bool skip_nonfinite = false) {
  const uint32_t bits = bit_cast<uint32_t>(value) & 0x7fffffff;
  return skip_nonfinite && bits >= 0x7f800000 ? 0 : bits;
}

// The largest value among `lanes` neighbouring threads. The whole workgroup must call it.
TR8_DEVICE uint32_t largest_among(int lanes, uint32_t value) {
  for (int mask = 1; mask < lesser(lanes, kWaveSize); mask *= 2) value = greater(value, shuffle_xor(value, mask));
  if (lanes <= kWaveSize) return value;
  TR8_SHARED uint32_t of_wave[kSweepThreads / kWaveSize];
  const int wave = thread_index() / kWaveSize;
  if (lane_index() == 0) of_wave[wave] = value;
  sync_workgroup();
  for (int mask = 1; mask < lanes / kWaveSize; ++mask) value = greater(value, of_wave[wave ^ mask]);
  return value;
}

// Rounds up, so that no element of the block saturates.
template <Format F>
TR8_DEVICE Bits<F> encode_scale(float scale) {
  if constexpr (F == Format::fp32) {
    return bit_cast<uint32_t>(scale);
  } else if constexpr (F == Format::e8m0) {
    return lesser((bit_cast<uint32_t>(scale) + 0x7fffff) >> 23, 255U);
  } else {
    if (F == Format::fp16 && scale <= FLT_MAX)
      scale = lesser(scale, 65504.0F);  // Saturating beats a scale of infinity.
    const auto nearest = static_cast<uint16_t>(narrow_pair<F>(scale, 0));
    return nearest + (decode<F>(nearest) < scale);
  }
}

// The scale of each element of a run. Blocks are either single columns or no narrower than a run.
TR8_DEVICE void load_scales(const View& scale, const Place& place, float (&scales)[kRun]) {
  if (scale.col_stride != 0 && scale.col_shift == 0) {
    load_run<ScaleFormats>(scale, place.batch, place.row, place.col, place.count, scales);
  } else {
    const float shared = load_scalar(scale, place.batch, place.row, place.col, 1);
#pragma unroll
    for (float& each : scales) each = shared;
  }
}

// One step of Newton's method mends the product's rounding, at a third of a division's cost. The quotient must be
// finite.
TR8_DEVICE float divide(float value, float divisor, float reciprocal) {
  const float estimate = value * reciprocal;
  return multiply_add(-multiply_add(estimate, divisor, -value), reciprocal, estimate);
}

// Finds the scale of each span of a row and, if there is an output, quantizes the span with it.
struct QuantizeRows : SweepKernel<SweepParams> {
  static TR8_DEVICE void run(const SweepParams& p) {
    const Place place = place_in(p.sweep);
    const int step = place.lanes * kRun;

    // Backwards, so that the first run is still in registers when the second pass begins.
    float values[kRun] = {};
    uint32_t largest = 0;
    for (int done = (place.count - 1) & -step; done >= 0; done -= step) {
      load_run<FloatFormats>(p.in, place.batch, place.row, place.col + done, place.count - done, values);
#pragma unroll
      for (const float value : values) largest = greater(largest, magnitude(value));
    }
    largest = largest_among(place.lanes, largest);
    if (place.count <= 0) return;

    const float limit = p.quantized_format == Format::int8   ? 127.0F
                        : p.quantized_format == Format::e4m3 ? 448.0F
                                                             : 57344.0F;
    float scale = greater(bit_cast<float>(largest) / limit, FLT_MIN);
    ScaleFormats::select(p.scale.format, [&]<Format F>() {
      const Bits<F> bits = encode_scale<F>(scale);
      if (place.lane == 0) *reinterpret_cast<Bits<F>*>(p.scale.at(place.batch, place.row, place.col)) = bits;
      scale = decode<F>(bits);
    });
    if (p.out.data == nullptr) return;

    const float reciprocal = 1 / scale;
    for (int done = 0; done < place.count; done += step) {
      if (done > 0) load_run<FloatFormats>(p.in, place.batch, place.row, place.col + done, place.count - done, values);
#pragma unroll
      for (float& value : values) value = divide(value, scale, reciprocal);
      store_run<QuantizedFormats>(p.out, place.batch, place.row, place.col + done, place.count - done, values);
    }
  }
};

// Row r of the output is the largest magnitude, column by column, in `fold` rows of the input.
struct ColumnAmax : SweepKernel<SweepParams> {
  static constexpr int kResident = 2;
  static constexpr int kInFlight = 4;

  static TR8_DEVICE void run(const SweepParams& p) {
    const Place place = place_in(p.sweep);
    if (place.count <= 0) return;
    float largest[kRun] = {};
    const int first = place.row * p.fold, last = lesser(first + p.fold, p.in_rows) - 1;
    FloatFormats::select(p.in.format, [&]<Format F>() {
      const char* column = p.in.at(place.batch, 0, place.col);
      for (int row = first; row <= last; row += kInFlight) {
        Packed<F, kRun> runs[kInFlight];
#pragma unroll
        for (int r = 0; r < kInFlight; ++r)
          runs[r] =
              Packed<F, kRun>::load(column + lesser(row + r, last) * p.in.row_stride, p.in.col_stride, place.count);
#pragma unroll
        for (int i = 0; i < kInFlight * kRun; ++i) {
          const uint32_t each = magnitude(decode<F>(runs[i / kRun][i % kRun]), p.skip_nonfinite);
          largest[i % kRun] = bit_cast<float>(greater(bit_cast<uint32_t>(largest[i % kRun]), each));
        }
      }
    });
    store_run<OneOf<Format::fp32>>(p.out, place.batch, place.row, place.col, place.count, largest);
  }
};

template <class In, class Out, bool Divide>
struct ApplyScales : SweepKernel<SweepParams> {
  static TR8_DEVICE void run(const SweepParams& p) {
    const Place place = place_in(p.sweep);
    if (place.count <= 0) return;
    float values[kRun], scales[kRun];
    load_run<In>(p.in, place.batch, place.row, place.col, place.count, values);
    load_scales(p.scale, place, scales);
#pragma unroll
    for (int i = 0; i < kRun; ++i) values[i] = Divide ? values[i] / scales[i] : values[i] * scales[i];
    store_run<Out>(p.out, place.batch, place.row, place.col, place.count, values);
  }
};

using Quantize = ApplyScales<FloatFormats, QuantizedFormats, true>;
using Dequantize = ApplyScales<QuantizedFormats, FloatFormats, false>;

}  // namespace tr8
