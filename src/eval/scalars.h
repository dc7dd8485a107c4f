#pragma once

#include <span>

#include "ir/math_function.h"

/// The scalar operations. Types count as their elements.
namespace tileweave::eval {

/// A float's bit pattern, or an integer extended to 64 bits as its type says.
using Bits = uint64_t;

/// The value of `type` whose low bits these are.
Bits wrap(DType type, Bits bits);
double to_double(DType type, Bits bits);
/// The float of `type` nearest to `value`, as a default cast gives it.
Bits round_to(DType type, double value);

Bits convert(DType from, DType to, Bits value, ir::CastMode mode = ir::CastMode::Default, Bits random = 0);
/// `op` is one of `Add` to `Not`, on operands of `type`.
Bits apply(ir::Op op, DType type, Bits a, Bits b);
Bits apply(ir::MathFunction function, DType type, std::span<const Bits> args);

}  // namespace tileweave::eval
