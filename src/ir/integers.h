#pragma once

#include "ir/expr.h"

/// Operations on integers that are known.
namespace tileweave::ir {

/// `value` as an integer or bool of this type would hold it.
int64_t wrap(DType type, int64_t value);

/// An arithmetic, bitwise or comparing operation of two operands, in signed 64-bit arithmetic that wraps. Nothing for
/// any other, for a divisor that is not positive, and for a shift that is not from 0 to 63.
std::optional<int64_t> compute(Op op, int64_t a, int64_t b);

}  // namespace tileweave::ir
