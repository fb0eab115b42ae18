// Integer operations that the scalar and the vector unit have in common.
#pragma once

#include <algorithm>

#include "sim/support.h"

namespace tr8::sim {

// The low `width` bits of `value`, as a signed number.
constexpr i64 sign_extend(u64 value, unsigned width) {
  const unsigned spare = 64 - std::min(width, 64U);
  return width == 0 ? 0 : static_cast<i64>(value << spare) >> spare;
}

constexpr u32 reverse_bits(u32 value) {
  u32 reversed = 0;
  for (unsigned i = 0; i < 32; ++i) reversed |= (value >> i & 1) << (31 - i);
  return reversed;
}

// The searches for a bit give -1 when there is none.
template <class Unsigned>
constexpr i32 leading_zeros(Unsigned value) {
  return value == 0 ? -1 : std::countl_zero(value);
}

template <class Unsigned>
constexpr i32 trailing_zeros(Unsigned value) {
  return value == 0 ? -1 : std::countr_zero(value);
}

constexpr i32 leading_sign_bits(i32 value) { return leading_zeros(static_cast<u32>(value < 0 ? ~value : value)); }

constexpr u32 multiply_high(u32 a, u32 b) { return static_cast<u32>(u64{a} * b >> 32); }
constexpr i32 multiply_high(i32 a, i32 b) { return static_cast<i32>(i64{a} * b >> 32); }

// A comparison is the set of outcomes for which it holds, so one handler serves all of a type.
constexpr unsigned kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8;

template <class T>
constexpr bool compare(T a, T b, unsigned outcomes) {
  const unsigned ordered = (a < b ? kLess : 0U) | (a == b ? kEqual : 0U) | (a > b ? kGreater : 0U);
  return ((ordered != 0 ? ordered : kUnordered) & outcomes) != 0;
}

}  // namespace tr8::sim
