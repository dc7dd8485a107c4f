#pragma once

#include <cstdint>

#include "support/dtype.h"

namespace tileweave {

enum class Rounding : uint8_t { NearestEven, TowardZero, Up, Down, NearestAway };

/// The value of the float type `format` whose bit pattern is `bits`. Exact.
/// A tfloat32 is stored as a float32, and all 32 bits count here, though encoding leaves the low 13 zero.
double decode_float(Scalar format, uint64_t bits);

/// The bit pattern of `value` in the float type `format`. With `saturate`, values beyond the largest finite one
/// (infinities too) become that one; otherwise they round as IEEE 754 says, to NaN in a format without infinity.
/// As on the GPU: a NaN becomes the positive one with all bits set; float4, which has neither NaN nor infinity, gives
/// its largest value for both; and e8m0, which has neither sign nor zero, takes the magnitude and stops at its
/// smallest.
uint64_t encode_float(Scalar format, double value, Rounding rounding = Rounding::NearestEven, bool saturate = false);

double largest_finite(Scalar format);

}  // namespace tileweave
