#pragma once

#include <string_view>

#include "ir/expr.h"

namespace tileweave::ir {

/// The result has the type of the operands, except that the `Is...` tests give bool.
enum class MathFunction : uint8_t {
  Abs,
  Exp,
  Exp2,
  Exp10,
  Log,
  Log2,
  Log10,
  Log1p,
  Sqrt,
  Rsqrt,
  Sin,
  Cos,
  Tan,
  Sinh,
  Cosh,
  Tanh,
  Asin,
  Acos,
  Atan,
  Asinh,
  Acosh,
  Atanh,
  Erf,
  Sigmoid,
  Floor,
  Ceil,
  Trunc,
  RoundEven,
  RoundAway,
  Fmod,
  CopySign,
  Pow,
  Atan2,
  Hypot,
  Ldexp,           // The exponent is a whole number in the first operand's type.
  ClampSymmetric,  // The lesser magnitude, with the product of the signs; a NaN if either is one.
  Fma,
  MinPropagatingNan,
  MaxPropagatingNan,
  IsNan,
  IsInf,
  IsFinite,
  PopCount,
  CountLeadingZeros,
  FindFirstSet,  // Counts from 1; gives 0 if no bit is set.
  FindNthSet,    // PTX's `fns`, of uint32 operands.
  // Approximate whatever the compile options.
  FastExp,
  FastExp10,
  FastLog,
  FastLog2,
  FastLog10,
  FastSin,
  FastCos,
  FastTan,
  FastReciprocal,
  // Exact whatever the compile options, and rounded to nearest.
  IeeeRsqrt,
  // Exact whatever the compile options. The last operand is an int32 constant that holds a `Rounding`.
  IeeeAdd,
  IeeeSub,
  IeeeMul,
  IeeeDiv,
  IeeeFma,
  IeeeSqrt,
  IeeeReciprocal,
};

/// The name that the language gives the function.
std::string_view name_of(MathFunction function);
std::optional<MathFunction> math_function_named(std::string_view name);

/// Not counting the rounding mode, for a function that takes one.
int operand_count(MathFunction function);
bool takes_rounding(MathFunction function);
/// Whether it looks at the bits of integers, and so takes no floats.
bool counts_bits(MathFunction function);

Expr math(MathFunction function, std::vector<Expr> args);

}  // namespace tileweave::ir
