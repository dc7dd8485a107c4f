#include "eval/scalars.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cfenv>
#include <cmath>
#include <cstdlib>

#include "eval/evaluator.h"
#include "support/math.h"
#include "support/number_formats.h"

namespace tileweave::eval {
namespace {

using ir::CastMode;
using ir::MathFunction;
using ir::Op;

Rounding rounding_of(CastMode mode) {
  switch (mode) {
    case CastMode::TowardZero: return Rounding::TowardZero;
    case CastMode::Up: return Rounding::Up;
    case CastMode::Down: return Rounding::Down;
    default: return Rounding::NearestEven;
  }
}

/// The host's result of `compute` under a rounding mode. `inexact` is set if it was rounded.
template <class Compute>
double on_host(Rounding rounding, const Compute& compute, bool& inexact) {
  std::fesetround(
      std::to_array({FE_TONEAREST, FE_TOWARDZERO, FE_UPWARD, FE_DOWNWARD}).at(static_cast<size_t>(rounding)));
  std::feclearexcept(FE_INEXACT);
  const volatile double result = compute();
  inexact = std::fetestexcept(FE_INEXACT) != 0;
  std::fesetround(FE_TONEAREST);
  return result;
}

/// The exact result of `compute`, rounded once. Its operands must be volatile, or it might be worked out too early.
template <class Compute>
Bits round_once(DType type, Rounding rounding, bool saturate, const Compute& compute) {
  bool inexact = false;
  const double direct = on_host(rounding, compute, inexact);
  if (!inexact || type.scalar == Scalar::Float64) return encode_float(type.scalar, direct, rounding, saturate);
  // With the last bit standing for all that was lost, a second rounding cannot go wrong.
  const auto odd = std::bit_cast<double>(std::bit_cast<Bits>(on_host(Rounding::TowardZero, compute, inexact)) | 1);
  return encode_float(type.scalar, odd, rounding, saturate);
}

/// Arithmetic on a tfloat32 is that of the float32 that stores it.
DType arithmetic_type(DType type) { return type.scalar == Scalar::TFloat32 ? kFloat32 : type.element(); }

/// As on the GPU, a NaN gives zero, or the top bit alone if either type has 64 bits.
Bits float_to_integer(double value, DType from, DType to, CastMode mode) {
  const int width = std::max(to.scalar_bits(), 32);
  if (std::isnan(value)) return width == 64 || from.scalar_bits() == 64 ? wrap(to, Bits{1} << (width - 1)) : 0;
  const double whole = mode == CastMode::NearestEven ? std::nearbyint(value)
                       : mode == CastMode::Up        ? std::ceil(value)
                       : mode == CastMode::Down      ? std::floor(value)
                                                     : std::trunc(value);
  const bool is_unsigned = to.is_unsigned_int() && to.scalar_bits() >= 32;
  const int bits = width - (is_unsigned ? 0 : 1);
  if (whole >= std::ldexp(1, bits)) return wrap(to, ~Bits{0} >> (64 - bits));
  if (whole >= 0) return wrap(to, static_cast<Bits>(whole));
  return is_unsigned ? 0 : wrap(to, static_cast<int64_t>(std::max(whole, -std::ldexp(1, bits))));
}

/// Adds the random bits to those of a float32 that narrowing drops, and then drops them.
Bits round_stochastically(double value, DType to, Bits random) {
  const bool saturate = to.scalar_bits() <= 8;
  const double low = decode_float(to.scalar, encode_float(to.scalar, std::fabs(value), Rounding::TowardZero, saturate));
  if (!std::isfinite(value) || low >= std::fabs(value))
    return encode_float(to.scalar, value, Rounding::TowardZero, saturate);
  const Bits code = encode_float(to.scalar, low);
  const double gap = low == largest_finite(to.scalar) ? low - decode_float(to.scalar, code - 1)
                                                      : decode_float(to.scalar, code + 1) - low;
  const int unit = std::max(std::ilogb(value), -126) - 23;
  const int dropped = std::min(std::ilogb(gap) - unit, 31);
  const double added = std::ldexp(static_cast<double>(random & ((Bits{1} << dropped) - 1)), unit);
  const bool carries = std::fabs(value) - low + added >= std::ldexp(1, dropped + unit);
  return encode_float(to.scalar, std::copysign(carries ? low + gap : low, value), Rounding::NearestEven, saturate);
}

template <class T>
Bits compare(Op op, T a, T b) {
  return (op == Op::Equal ? a == b : op == Op::NotEqual ? a != b : op == Op::Less ? a < b : a <= b) ? 1 : 0;
}

/// Minus zero counts as the lesser zero, and a NaN is skipped.
double extreme(bool least, double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) ? b : a;
  return (a == b ? std::signbit(a) : a < b) == least ? a : b;
}

Bits apply_to_floats(Op op, DType type, double a, double b) {
  switch (op) {
    case Op::Add: return round_to(type, a + b);
    case Op::Sub: return round_to(type, a - b);
    case Op::Mul: return round_to(type, a * b);
    case Op::Div: return round_to(type, a / b);
    case Op::Min:
    case Op::Max: return round_to(type, extreme(op == Op::Min, a, b));
    case Op::Neg: return round_to(type, -a);
    default: return compare(op, a, b);
  }
}

Bits divide(Op op, bool is_signed, Bits a, Bits b) {
  if (b == 0) throw EvaluationError("division by zero");
  const bool quotient = op == Op::FloorDiv || op == Op::TruncDiv;
  const auto x = static_cast<int64_t>(a);
  const auto y = static_cast<int64_t>(b);
  if (!is_signed) return quotient ? a / b : a % b;
  if (y == -1) return quotient ? 0 - a : 0;
  if (op == Op::FloorDiv || op == Op::FloorMod) return quotient ? floor_div(x, y) : floor_mod(x, y);
  return quotient ? x / y : x % y;
}

Bits apply_to_integers(Op op, DType type, Bits a, Bits b) {
  const bool is_signed = type.is_signed_int();
  const auto holds = [&](Op relation) {
    return is_signed ? compare(relation, static_cast<int64_t>(a), static_cast<int64_t>(b)) : compare(relation, a, b);
  };
  if (op >= Op::Equal && op <= Op::LessEqual) return holds(op);
  if ((op == Op::ShiftLeft || op == Op::ShiftRight) && b >= static_cast<Bits>(std::max(type.scalar_bits(), 32))) {
    throw EvaluationError("a shift by more than the type's width");
  }
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Min: return holds(Op::Less) != 0 ? a : b;
    case Op::Max: return holds(Op::Less) != 0 ? b : a;
    case Op::Neg: return 0 - a;
    case Op::And:
    case Op::BitAnd: return a & b;
    case Op::Or:
    case Op::BitOr: return a | b;
    case Op::BitXor: return a ^ b;
    case Op::Not:
    case Op::BitNot: return type.is_bool() ? a ^ 1 : ~a;
    case Op::ShiftLeft: return a << b;
    case Op::ShiftRight: return is_signed ? static_cast<Bits>(static_cast<int64_t>(a) >> b) : a >> b;
    default: return divide(op, is_signed, a, b);
  }
}

/// The position of the `offset`th set bit from `base` on, upward or, if that is negative, downward.
Bits find_nth_set(Bits mask, Bits base, int32_t offset) {
  int64_t wanted = offset == 0 ? 1 : std::abs(int64_t{offset});
  for (Bits position = base; position < 32; position += offset < 0 ? ~Bits{0} : 1) {
    if ((mask >> position & 1) != 0 && --wanted == 0) return position;
    if (offset == 0) break;
  }
  return ~Bits{0};
}

Bits math_on_integers(MathFunction function, DType type, std::span<const Bits> args) {
  const Bits x = args[0];
  if (function == MathFunction::FindNthSet) return find_nth_set(x, args[1], static_cast<int32_t>(args[2]));
  if (function == MathFunction::FindFirstSet) return x == 0 ? 0 : std::countr_zero(x) + 1;
  const int spare = 64 - type.scalar_bits();
  if (function == MathFunction::PopCount) return std::popcount(x << spare);
  if (function == MathFunction::CountLeadingZeros) return std::min(std::countl_zero(x << spare), type.scalar_bits());
  if (function == MathFunction::Abs) return type.is_signed_int() && static_cast<int64_t>(x) < 0 ? 0 - x : x;
  throw EvaluationError("this function does not take integers");
}

double library_function(MathFunction function, double x, double y) {
  using enum MathFunction;
  switch (function) {
    case Abs: return std::fabs(x);
    case Exp:
    case FastExp: return std::exp(x);
    case Exp2: return std::exp2(x);
    case Exp10:
    case FastExp10: return std::pow(10, x);
    case Log:
    case FastLog: return std::log(x);
    case Log2:
    case FastLog2: return std::log2(x);
    case Log10:
    case FastLog10: return std::log10(x);
    case Log1p: return std::log1p(x);
    case Sqrt: return std::sqrt(x);
    case Rsqrt:
    case IeeeRsqrt: return 1 / std::sqrt(x);
    case FastReciprocal: return 1 / x;
    case Sin:
    case FastSin: return std::sin(x);
    case Cos:
    case FastCos: return std::cos(x);
    case Tan:
    case FastTan: return std::tan(x);
    case Sinh: return std::sinh(x);
    case Cosh: return std::cosh(x);
    case Tanh: return std::tanh(x);
    case Asin: return std::asin(x);
    case Acos: return std::acos(x);
    case Atan: return std::atan(x);
    case Asinh: return std::asinh(x);
    case Acosh: return std::acosh(x);
    case Atanh: return std::atanh(x);
    case Erf: return std::erf(x);
    case Sigmoid: return 1 / (1 + std::exp(-x));
    case Floor: return std::floor(x);
    case Ceil: return std::ceil(x);
    case Trunc: return std::trunc(x);
    case RoundEven: return std::nearbyint(x);
    case RoundAway: return std::round(x);
    case Fmod: return std::fmod(x, y);
    case CopySign: return std::copysign(x, y);
    case Pow: return std::pow(x, y);
    case Atan2: return std::atan2(x, y);
    case Hypot: return std::hypot(x, y);
    case Ldexp: return std::ldexp(x, std::isnan(y) ? 0 : static_cast<int>(std::clamp(y, -0x1p20, 0x1p20)));
    case ClampSymmetric:
      if (std::isnan(x) || std::isnan(y)) return NAN;
      return std::copysign(std::min(std::fabs(x), std::fabs(y)), std::signbit(y) ? -x : x);
    default: return std::isnan(x) || std::isnan(y) ? NAN : extreme(function == MinPropagatingNan, x, y);
  }
}

double exact_function(MathFunction function, double x, double y, double z) {
  switch (function) {
    case MathFunction::IeeeAdd: return x + y;
    case MathFunction::IeeeSub: return x - y;
    case MathFunction::IeeeMul: return x * y;
    case MathFunction::IeeeDiv: return x / y;
    case MathFunction::IeeeSqrt: return std::sqrt(x);
    case MathFunction::IeeeReciprocal: return 1 / x;
    default: return std::fma(x, y, z);
  }
}

}  // namespace

Bits wrap(DType type, Bits bits) {
  if (type.is_bool()) return (bits & 0xFF) != 0 ? 1 : 0;
  const int spare = 64 - type.scalar_bits();
  return type.is_signed_int() ? static_cast<Bits>(static_cast<int64_t>(bits << spare) >> spare)
                              : bits << spare >> spare;
}

double to_double(DType type, Bits bits) {
  if (type.is_float()) return decode_float(type.scalar, bits);
  return type.is_signed_int() ? static_cast<double>(static_cast<int64_t>(bits)) : static_cast<double>(bits);
}

Bits round_to(DType type, double value) {
  return encode_float(type.scalar, value, Rounding::NearestEven, type.scalar_bits() <= 8);
}

Bits convert(DType from, DType to, Bits value, CastMode mode, Bits random) {
  const auto format_of = [](DType type) {
    return type.scalar == Scalar::Float8E4M3 ? Scalar::Float8E4M3FN : type.scalar;
  };
  if (format_of(from) == format_of(to)) return value;
  if (to.is_bool()) return to_double(from, value) != 0 ? 1 : 0;
  if (!to.is_float())
    return from.is_float() ? float_to_integer(to_double(from, value), from, to, mode) : wrap(to, value);
  if (mode == CastMode::Stochastic) return round_stochastically(to_double(from, value), to, random);
  const bool saturate = to.scalar_bits() <= 8 && mode != CastMode::Unsaturated;
  if (from.is_float() || from.scalar_bits() < 64)
    return encode_float(to.scalar, to_double(from, value), rounding_of(mode), saturate);
  const volatile Bits operand = value;
  return round_once(to, rounding_of(mode), saturate, [&] { return to_double(from, operand); });
}

Bits apply(Op op, DType type, Bits a, Bits b) {
  if (type.is_float()) return apply_to_floats(op, arithmetic_type(type), to_double(type, a), to_double(type, b));
  return wrap(type, apply_to_integers(op, type, a, b));
}

Bits apply(MathFunction function, DType type, std::span<const Bits> args) {
  if (!type.is_float()) {
    if (function == MathFunction::MinPropagatingNan) return apply(Op::Min, type, args[0], args[1]);
    if (function == MathFunction::MaxPropagatingNan) return apply(Op::Max, type, args[0], args[1]);
    return wrap(type, math_on_integers(function, type, args));
  }
  const auto operand = [&](int i) { return i < operand_count(function) ? to_double(type, args[i]) : 0; };
  const volatile double x = operand(0);
  const volatile double y = operand(1);
  const volatile double z = operand(2);
  if (function == MathFunction::IsNan) return std::isnan(x) ? 1 : 0;
  if (function == MathFunction::IsInf) return std::isinf(x) ? 1 : 0;
  if (function == MathFunction::IsFinite) return std::isfinite(x) ? 1 : 0;
  if (!takes_rounding(function) && function != MathFunction::Fma) {
    return round_to(arithmetic_type(type), library_function(function, x, y));
  }
  const Rounding rounding = takes_rounding(function) ? static_cast<Rounding>(args.back()) : Rounding::NearestEven;
  return round_once(arithmetic_type(type), rounding, type.scalar_bits() <= 8,
                    [&] { return exact_function(function, x, y, z); });
}

}  // namespace tileweave::eval
