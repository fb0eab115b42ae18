// Reads and writes runs of elements whose format and stride are known only at run time.
#pragma once

#include <type_traits>

#include "kernels/common/device.h"

namespace tr8 {

// The formats that a call site can meet. Only these are compiled into it.
template <Format First, Format... Rest>
struct OneOf {
  // Calls `body.operator()<F>()` for the F that equals `format`.
  template <class Body>
  static TR8_DEVICE void select(Format format, Body body) {
    if constexpr (sizeof...(Rest) > 0) {
      if (format != First) return OneOf<Rest...>::select(format, body);
    }
    body.template operator()<First>();
  }
};

using FloatFormats = OneOf<Format::bf16, Format::fp16, Format::fp32>;
using ScaleFormats = OneOf<Format::fp32, Format::bf16, Format::fp16, Format::e8m0>;
using QuantizedFormats = OneOf<Format::int8, Format::e4m3, Format::e5m2>;

template <Format F>
using Bits = std::conditional_t<size_of(F) == 1, uint8_t, std::conditional_t<size_of(F) == 2, uint16_t, uint32_t>>;

template <Format F>
TR8_DEVICE float decode(Bits<F> bits) {
  if constexpr (F == Format::fp32) {
    return bit_cast<float>(bits);
  } else if constexpr (F == Format::bf16) {
    return bit_cast<float>(uint32_t{bits} << 16);
  } else if constexpr (F == Format::int8) {
    return static_cast<int8_t>(bits);
  } else if constexpr (F == Format::e8m0) {
    // Code 0 is the subnormal 2^-127 and code 255 is NaN: both need the top mantissa bit.
    return bit_cast<float>(uint32_t{bits} << 23 | (bits == 0 || bits == 255 ? 1U << 22 : 0));
  } else {
    return widen<F>(bits);
  }
}

// N elements of format F, packed as they lie in memory.
template <Format F, int N>
struct alignas(N* size_of(F) < 16 ? N * size_of(F) : 16) Packed {
  static constexpr int kPerWord = 4 / size_of(F), kBits = 8 * size_of(F);
  static_assert(N % kPerWord == 0);

  uint32_t words[N / kPerWord];  // Not an array of elements, which compilers would take apart right after each load.

  TR8_DEVICE Bits<F> operator[](int i) const { return words[i / kPerWord] >> i % kPerWord * kBits; }

  static TR8_DEVICE bool fits(const char* address, int64_t stride, int count) {
    return count >= N && stride == size_of(F) && reinterpret_cast<uintptr_t>(address) % alignof(Packed) == 0;
  }

  // Elements past `count` are zeros.
  static TR8_DEVICE Packed load(const char* address, int64_t stride, int count) {
    if (fits(address, stride, count)) return *reinterpret_cast<const Packed*>(address);
    Packed packed{};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const uint32_t element = i < count ? *reinterpret_cast<const Bits<F>*>(address + i * stride) : 0;
      packed.words[i / kPerWord] |= element << i % kPerWord * kBits;
    }
    return packed;
  }

  TR8_DEVICE void store(char* address, int64_t stride, int count) const {
    if (fits(address, stride, count)) {
      *reinterpret_cast<Packed*>(address) = *this;
      return;
    }
    // Backwards: if both paths end with the same element, clang shares that store and breaks up the wide one for it.
#pragma unroll
    for (int i = N - 1; i >= 0; --i) {
      if (i < count) *reinterpret_cast<Bits<F>*>(address + i * stride) = (*this)[i];
    }
  }
};

template <Format F, int N>
TR8_DEVICE Packed<F, N> encode(const float (&values)[N]) {
  Packed<F, N> packed;
#pragma unroll
  for (int word = 0; word < N / packed.kPerWord; ++word) {
    const float* own = &values[word * packed.kPerWord];
    if constexpr (size_of(F) == 4) packed.words[word] = bit_cast<uint32_t>(own[0]);
    if constexpr (size_of(F) == 2) packed.words[word] = narrow_pair<F>(own[0], own[1]);
    if constexpr (size_of(F) == 1)
      packed.words[word] = narrow_pair<F>(own[0], own[1]) | narrow_pair<F>(own[2], own[3]) << 16;
  }
  return packed;
}

// Reads the first `count` of N neighbours in a row; the rest are zeros.
template <class Formats, int N>
TR8_DEVICE void load_run(const View& view, Batch batch, int row, int col, int count, float (&values)[N]) {
  Formats::select(view.format, [&]<Format F>() {
    const auto packed = Packed<F, N>::load(view.at(batch, row, col), view.col_stride, count);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = decode<F>(packed[i]);
  });
}

template <class Formats, int N>
TR8_DEVICE void store_run(const View& view, Batch batch, int row, int col, int count, const float (&values)[N]) {
  Formats::select(view.format,
                  [&]<Format F>() { encode<F>(values).store(view.at(batch, row, col), view.col_stride, count); });
}

// Reads a scale or a bias at N places, all in flight together. `place(i)` is the address of the i-th.
template <int N, class Place>
TR8_DEVICE void gather(const View& view, float if_absent, float (&values)[N], Place place) {
  if (view.data == nullptr) {
#pragma unroll
    for (float& value : values) value = if_absent;
    return;
  }
  ScaleFormats::select(view.format, [&]<Format F>() {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = decode<F>(*reinterpret_cast<const Bits<F>*>(place(i)));
  });
}

TR8_DEVICE float load_scalar(const View& view, Batch batch, int row, int col, float if_absent) {
  float value[1];
  gather(view, if_absent, value, [&](int) { return view.at(batch, row, col); });
  return value[0];
}

}  // namespace tr8
