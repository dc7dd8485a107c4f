#pragma once

#include <cstdint>

#include "support/dtype.h"

namespace tileweave {

enum class Rounding : uint8_t { NearestEven, TowardZero, Up, Down, NearestAway };

/// The value of the float type `format` whose bit pattern is `bits`. Exact.
double decode_float(Scalar format, uint64_t bits);

/// The bit pattern of `value` in the float type `format`. With `saturate`, values beyond the largest finite one
/// (infinities too) become that one; otherwise they round as IEEE 754 says, to NaN in a format without infinity.
uint64_t encode_float(Scalar format, double value, Rounding rounding = Rounding::NearestEven, bool saturate = false);

double largest_finite(Scalar format);

}  // namespace tileweave
