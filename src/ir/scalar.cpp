#include "ir/scalar.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/promotion.h"
#include "support/error.h"
#include "support/math.h"

namespace tileweave::ir::scalar {
namespace {

constexpr int kMaxLanes = 64;
constexpr int kMaxMultipliedPower = 64;

template <class... Args>
CompileError error(FormatString<Args...> pattern, const Args&... args) {
  return CompileError(Location(), pattern, args...);
}

bool fits_limits(const Expr& expr, int depth, int& nodes) {
  if (++nodes > kMaxNodes || depth > kMaxDepth) return false;
  return std::all_of(expr->args.begin(), expr->args.end(),
                     [&](const Expr& arg) { return fits_limits(arg, depth + 1, nodes); });
}

bool is_division(Op op) { return op >= Op::Div && op <= Op::TruncMod; }
bool is_comparison(Op op) { return op >= Op::Equal && op <= Op::LessEqual; }
bool is_shift(Op op) { return op == Op::ShiftLeft || op == Op::ShiftRight; }
bool is_bitwise(Op op) { return op >= Op::BitAnd && op <= Op::ShiftRight; }

void check_operands(Op op, DType type, const Expr& a, const Expr& b) {
  const auto written = [&] { return Expr({.op = op, .type = type, .args = {a, b}}); };
  if (type.is_handle() && op != Op::Equal && op != Op::NotEqual) {
    throw error("`{}` does arithmetic on addresses", written()).help("T.reinterpret(address, T.int64) gives a number");
  }
  if (op == Op::Div && type.is_int()) {
    throw error("`{}` divides integers with `/`", written()).help("use `//`, or cast one side to a float type");
  }
  if (type.is_float() && (is_bitwise(op) || (is_division(op) && op != Op::Div))) {
    throw error("`{}` needs integers, but its operands are {} and {}", written(), a->type, b->type)
        .help("{}", is_bitwise(op) ? "T.reinterpret gives the bits of a float" : "use T.floor(a / b) or T.fmod(a, b)");
  }
  if (is_division(op) && !type.is_float() && is_int(b, 0)) throw error("`{}` divides by zero", written());
  if (is_division(op) && type.scalar == Scalar::UInt64) {
    for (const Expr& operand : {a, b}) {
      if (!is_literal(operand) || !may_be_negative(operand)) continue;
      throw error("no integer type holds both {} and a uint64", operand).help("convert the uint64 with T.int64");
    }
  }
  if (is_shift(op) && as_int(b) && b->int_value < 0) throw error("`{}` shifts by a negative amount", written());
  // The device shifts narrower integers as 32-bit ones.
  if (is_shift(op) && as_int(b) >= std::max(type.scalar_bits(), 32)) {
    throw error("`{}` shifts out every bit of its {}", written(), type)
        .help("{}", type.scalar_bits() < 64 ? "convert the value to 64 bits first" : "");
  }
}

/// A double holds every narrower result well enough that rounding twice is rounding once.
Expr fold_floats(Op op, DType type, double a, double b) {
  switch (op) {
    case Op::Add: return constant(type, a + b);
    case Op::Sub: return constant(type, a - b);
    case Op::Mul: return constant(type, a * b);
    case Op::Div: return constant(type, a / b);
    case Op::Min: return a == b ? Expr() : constant(type, std::fmin(a, b));
    case Op::Max: return a == b ? Expr() : constant(type, std::fmax(a, b));
    case Op::Equal: return bool_constant(a == b);
    case Op::NotEqual: return bool_constant(a != b);
    case Op::Less: return bool_constant(a < b);
    case Op::LessEqual: return bool_constant(a <= b);
    default: return {};
  }
}

Expr fold_uint64(Op op, uint64_t a, uint64_t b) {
  const auto result = [](uint64_t value) { return int_constant(kUInt64, static_cast<int64_t>(value)); };
  switch (op) {
    case Op::Add: return result(a + b);
    case Op::Sub: return result(a - b);
    case Op::Mul: return result(a * b);
    case Op::FloorDiv:
    case Op::TruncDiv: return result(a / b);
    case Op::FloorMod:
    case Op::TruncMod: return result(a % b);
    case Op::Min: return result(std::min(a, b));
    case Op::Max: return result(std::max(a, b));
    case Op::BitAnd: return result(a & b);
    case Op::BitOr: return result(a | b);
    case Op::BitXor: return result(a ^ b);
    case Op::ShiftLeft: return result(a << b);
    case Op::ShiftRight: return result(a >> b);
    case Op::Equal: return bool_constant(a == b);
    case Op::NotEqual: return bool_constant(a != b);
    case Op::Less: return bool_constant(a < b);
    case Op::LessEqual: return bool_constant(a <= b);
    default: return {};
  }
}

/// The cases that `binary` leaves.
Expr fold_ints(Op op, DType type, int64_t a, int64_t b) {
  if (type == kUInt64) return fold_uint64(op, static_cast<uint64_t>(a), static_cast<uint64_t>(b));
  if (a == std::numeric_limits<int64_t>::min() && b == -1) return {};
  if (is_shift(op) && b >= type.bits()) return {};
  switch (op) {
    case Op::FloorDiv: return int_constant(type, floor_div(a, b));
    case Op::FloorMod: return int_constant(type, floor_mod(a, b));
    case Op::TruncDiv: return int_constant(type, a / b);
    case Op::TruncMod: return int_constant(type, a % b);
    case Op::ShiftLeft: return int_constant(type, static_cast<int64_t>(static_cast<uint64_t>(a) << b));
    case Op::ShiftRight: return int_constant(type, a >> b);
    default: return {};
  }
}

/// A comparison, minimum or maximum of a signed integer and a uint64, both of which no type holds.
Expr order_mixed(Op op, const Expr& a, const Expr& b) {
  if (op == Op::Min) return scalar::select(apply(Op::Less, a, b), convert(kInt64, a), convert(kInt64, b));
  if (op == Op::Max) return scalar::select(apply(Op::Less, a, b), convert(kUInt64, b), convert(kUInt64, a));
  const bool is_first = a->type.is_signed_int();
  const Expr is_negative = apply(Op::Less, is_first ? a : b, 0);
  const Expr as_unsigned = apply(op, convert(kUInt64, a), convert(kUInt64, b));
  const bool holds_if_negative = op == Op::NotEqual || (op != Op::Equal && is_first);
  return holds_if_negative ? apply(Op::Or, is_negative, as_unsigned)
                           : apply(Op::And, apply(Op::Not, is_negative), as_unsigned);
}

/// CUDA leaves a shift by the width or more undefined. As in Python it shifts every bit out; so does a negative count.
Expr shift_by_any_count(Op op, const Expr& value, const Expr& count) {
  const DType type = value->type;
  const int width = std::max(type.scalar_bits(), 32);
  const Expr fits = apply(Op::And, apply(Op::LessEqual, 0, count), apply(Op::Less, count, width));
  if (op == Op::ShiftRight && type.is_signed_int()) {
    return limited(binary(op, value, convert(type, scalar::select(fits, count, width - 1))));
  }
  return scalar::select(fits, binary(op, value, convert(type, count)), constant(type, 0));
}

Expr power_by_multiplication(const Expr& base, int64_t exponent) {
  if (exponent == 0) return constant(base->type, 1);
  if (exponent == 1) return base;
  const Expr root = power_by_multiplication(base, exponent / 2);
  const Expr square = apply(Op::Mul, root, root);
  return exponent % 2 == 0 ? square : apply(Op::Mul, square, base);
}

bool takes(MathFunction function, DType type) {
  if (counts_bits(function)) return type.is_int();
  // The hardware has these for float32 alone, and a double would lose its precision in one.
  const bool is_single = function == MathFunction::FastReciprocal || function == MathFunction::IeeeRsqrt;
  return !type.is_handle() && !(is_single && type.scalar == Scalar::Float64);
}

/// What the function gives for an integer, where that is not a matter of converting it to a float.
Expr call_on_integer(MathFunction function, const Expr& x) {
  const bool rounds = function >= MathFunction::Floor && function <= MathFunction::RoundAway;
  if (rounds || (function == MathFunction::Abs && !x->type.is_signed_int())) return x;
  if (function == MathFunction::Abs && as_int(x)) return x->int_value < 0 ? apply(Op::Neg, x) : x;
  if (function >= MathFunction::IsNan && function <= MathFunction::IsFinite) {
    return broadcast(bool_constant(function == MathFunction::IsFinite), x->type.lanes);
  }
  return counts_bits(function) || function == MathFunction::Abs ? math(function, {x}) : Expr();
}

/// Only the functions that are exact, so that folding cannot differ from the device.
Expr fold_call(MathFunction function, DType type, double x) {
  switch (function) {
    case MathFunction::Abs: return constant(type, std::fabs(x));
    case MathFunction::Floor: return constant(type, std::floor(x));
    case MathFunction::Ceil: return constant(type, std::ceil(x));
    case MathFunction::Trunc: return constant(type, std::trunc(x));
    default: return {};
  }
}

bool is_foldable_float(const Expr& expr) { return expr->op == Op::FloatConstant && expr->type.bits() >= 16; }

/// The value of a float constant, or of an integer one as a double.
std::optional<double> as_number(const Expr& expr) {
  if (expr->op == Op::FloatConstant) return expr->float_value;
  if (!as_int(expr)) return std::nullopt;
  if (expr->type == kUInt64) return static_cast<double>(static_cast<uint64_t>(expr->int_value));
  return static_cast<double>(expr->int_value);
}

Expr convert_with_mode(DType type, const Expr& value, CastMode mode, const Expr& random_bits) {
  std::vector<Expr> args = {value};
  if (mode == CastMode::Stochastic) {
    if (!random_bits) throw error("stochastic rounding needs its random bits").help("pass rbits=T.rng_rand()");
    if (value->type.scalar != Scalar::Float32 || !type.is_float() || type.scalar_bits() > 16) {
      throw error("stochastic rounding narrows float32 to a smaller float, not {} to {}", value->type, type);
    }
    if (random_bits->type.lanes != 1 && random_bits->type.lanes != type.lanes) {
      throw error("the random bits are {}, but what they round is {}", random_bits->type, value->type);
    }
    args.push_back(convert(kUInt32, random_bits));
  }
  return Expr({.op = Op::Cast, .type = type, .args = std::move(args), .int_value = static_cast<int64_t>(mode)});
}

}  // namespace

Expr limited(Expr expr) {
  if (int nodes = 0; fits_limits(expr, 0, nodes)) return expr;
  throw error("an expression has more than {} operations, or nests deeper than {}", kMaxNodes, kMaxDepth)
      .help("assign its parts to names in the kernel or in a T.macro, so that each is computed once");
}

Expr literal(double value, DType other) {
  Expr single = constant(kFloat32, value);
  const bool is_out_of_range = std::fabs(single->float_value - value) > std::fabs(value) * 0x1p-20;
  return other.scalar == Scalar::Float64 || is_out_of_range ? constant(kFloat64, value) : single;
}

Expr apply(Op op, const Expr& a) {
  if (op == Op::Not || (op == Op::BitNot && a->type.is_bool())) return limited(logical_not(condition(a)));
  TW_INVARIANT(op == Op::Neg || op == Op::BitNot);
  if (a->type.is_handle() || (op == Op::BitNot && a->type.is_float())) {
    throw error("`{}` is {}, which has no `{}`", a, a->type, op == Op::Neg ? "-" : "~");
  }
  if (a->type.is_bool()) return apply(op, convert(kInt32, a));
  if (as_int(a)) {
    const auto bits = static_cast<uint64_t>(a->int_value);
    return int_constant(a->type, static_cast<int64_t>(op == Op::Neg ? 0 - bits : ~bits));
  }
  if (a->op == Op::FloatConstant && a->type.scalar != Scalar::Float8E8M0) {
    return Expr({.op = Op::FloatConstant, .type = a->type, .float_value = -a->float_value});
  }
  return limited(Expr({.op = op, .type = a->type, .args = {a}}));
}

Expr apply(Op op, const Expr& a, const Expr& b) {
  if (op == Op::And || op == Op::Or) {
    const DType type = promote(condition(a)->type, condition(b)->type);
    if (type.lanes > 1) op = op == Op::And ? Op::BitAnd : Op::BitOr;
    return limited(binary(op, convert(type, condition(a)), convert(type, condition(b))));
  }
  DType type = result_type(op, a, b);
  if (type.is_bool() && (op <= Op::TruncMod || is_shift(op))) type.scalar = Scalar::Int32;
  // This would leave nothing of a narrow integer, so its author counts on C's promotion.
  if (op == Op::ShiftLeft && type.is_int() && type.scalar_bits() < 32 && as_int(b) >= type.scalar_bits())
    type.scalar = type.is_signed_int() ? Scalar::Int32 : Scalar::UInt32;
  check_operands(op, type, a, b);
  const bool orders = is_comparison(op) || op == Op::Min || op == Op::Max;
  if (orders && type.scalar == Scalar::UInt64 && (may_be_negative(a) || may_be_negative(b))) {
    return order_mixed(op, a, b);
  }
  // A narrow float may not hold an integer operand, and yet hold the result.
  if (const DType wide = holding(holding(type, a), b); wide != type) {
    const Expr result = apply(op, convert(wide, a), convert(wide, b));
    return is_comparison(op) ? result : convert(type, result);
  }
  // Ranges of threads are found from `and` and `or`, which kernels often spell `&` and `|`.
  if (type == kBool && (op == Op::BitAnd || op == Op::Min)) op = Op::And;
  if (type == kBool && (op == Op::BitOr || op == Op::Max)) op = Op::Or;

  const Expr x = convert(type, a);
  const Expr y = convert(type, b);
  if (is_shift(op) && !is_literal(b)) return shift_by_any_count(op, x, b);
  Expr folded;
  if (as_int(x) && as_int(y)) folded = fold_ints(op, type, x->int_value, y->int_value);
  if (is_foldable_float(x) && is_foldable_float(y)) folded = fold_floats(op, type, x->float_value, y->float_value);
  return folded ? folded : limited(binary(op, x, y));
}

Expr ceil_div(const Expr& a, const Expr& b) {
  Expr rounded_down = apply(Op::FloorDiv, a, b);
  if (is_int(b, 1)) return rounded_down;
  const DType type = promote(rounded_down->type, kInt32);
  Expr exact = apply(Op::Add, rounded_down, convert(kInt32, condition(apply(Op::FloorMod, a, b))));
  if (as_int(exact) || type.lanes > 1 || type == kUInt64) return exact;

  // The simplifier can reason about `(a + b - 1) // b`. Both forms below become that once it knows the signs.
  const Expr x = convert(kInt64, a);
  const Expr y = convert(kInt64, b);
  if (is_narrow(x) && is_narrow(y)) return convert(type, (x + ir::select(y < 0, y + 1, y - 1)) / y);
  const Expr is_ordinary = logical_and(y >= 0, x >= -(int64_t{1} << 62));
  return limited(ir::select(is_ordinary, (x - 1) / y + 1, exact));
}

Expr select(const Expr& condition, const Expr& then, const Expr& otherwise) {
  const Expr test = scalar::condition(condition);
  DType type = result_type(Op::Select, then, otherwise);
  if (test->type.lanes == 1) return limited(ir::select(test, convert(type, then), convert(type, otherwise)));
  type = promote(type, type.with_lanes(test->type.lanes));
  std::vector<Expr> lanes;
  lanes.reserve(type.lanes);
  for (int i = 0; i < type.lanes; ++i)
    lanes.push_back(scalar::select(lane(test, i), lane(then, i), lane(otherwise, i)));
  return pack(type, lanes);
}

Expr call(MathFunction function, std::vector<Expr> args, Rounding rounding) {
  if (static_cast<int>(args.size()) != operand_count(function)) {
    throw error("T.{} takes {} operands, not {}", name_of(function), operand_count(function), args.size());
  }
  DType type = args[0]->type;
  for (const Expr& arg : args) type = promote(type, arg->type);
  if (!takes(function, type)) throw error("T.{} does not take {}", name_of(function), type);

  if (function == MathFunction::FindNthSet) {
    for (Expr& arg : args) arg = convert(kUInt32.with_lanes(type.lanes), arg);
    return limited(math(function, std::move(args)));
  }
  if (function == MathFunction::Pow && as_int(args[1]) >= 0 && args[1]->int_value <= kMaxMultipliedPower) {
    return power_by_multiplication(args[0], args[1]->int_value);
  }
  if (!type.is_float()) {
    if (function == MathFunction::Fma) return apply(Op::Add, apply(Op::Mul, args[0], args[1]), args[2]);
    if (const Expr result = args.size() == 1 ? call_on_integer(function, args[0]) : Expr()) return limited(result);
    type.scalar = Scalar::Float32;
  }
  for (const Expr& arg : args) type = holding(type, arg);
  for (Expr& arg : args) arg = convert(type, arg);
  if (is_foldable_float(args[0])) {
    if (Expr folded = fold_call(function, type, args[0]->float_value)) return folded;
  }
  if (takes_rounding(function)) args.emplace_back(static_cast<int>(rounding));
  return limited(math(function, std::move(args)));
}

Expr convert(DType type, const Expr& value, CastMode mode, const Expr& random_bits) {
  const DType from = value->type;
  if (type.lanes == 1) type.lanes = from.lanes;
  if (from == type) return value;
  if (from.lanes == 1 && type.lanes > 1)
    return broadcast(convert(type.element(), value, mode, random_bits), type.lanes);
  if (from.lanes != type.lanes) throw error("cannot convert {} to {}: their lanes differ", from, type);
  if (from.is_handle() || type.is_handle()) {
    if (from.is_float() || type.is_float()) throw error("cannot convert {} to {}", from, type);
    return from.is_handle() ? cast(type, reinterpret(kUInt64, value)) : reinterpret(type, cast(kUInt64, value));
  }
  if (type.is_bool()) return condition(value);
  if (mode != CastMode::Default) return limited(convert_with_mode(type, value, mode, random_bits));
  if (value->op == Op::FloatConstant && type.is_int() && std::fabs(value->float_value) < 0x1p62) {
    // Out of range, the device's own conversion decides.
    const auto whole = static_cast<int64_t>(value->float_value);
    if (Expr folded = int_constant(type, whole); as_number(folded) == static_cast<double>(whole)) return folded;
  }
  return limited(cast(type, value));
}

Expr bit_cast(DType type, const Expr& value) {
  if (type.bits() == value->type.bits()) return limited(reinterpret(type, value));
  throw error("T.reinterpret needs equal sizes, but `{}` is {} ({} bits) and {} has {}", value, value->type,
              value->type.bits(), type, type.bits());
}

Expr condition(const Expr& value) {
  if (value->type.is_bool()) return value;
  if (value->type.is_handle()) return condition(convert(kUInt64, value));
  // The type without a sign has no zero either.
  if (value->type.scalar == Scalar::Float8E8M0) return condition(convert(kFloat32, value));
  return apply(Op::NotEqual, value, constant(value->type, 0));
}

Expr index(const Expr& value, std::string_view role) {
  const DType type = value->type;
  if (type.lanes != 1 || !(type.is_int() || type.is_bool())) {
    throw error("{} must be an integer, but `{}` is {}", role, value, type)
        .help("{}", type.is_float() ? "divide with `//`, or convert with T.int32(...)" : "");
  }
  if (type == kUInt64 && as_int(value).value_or(0) < 0) throw error("{} must be below 2**63, not {}", role, value);
  if (as_int(value)) return value->int_value;
  return cast(type.bits() == 64 || type == kUInt32 ? kInt64 : kInt32, value);
}

Expr pack(DType type, const std::vector<Expr>& lanes) {
  const int count = static_cast<int>(lanes.size());
  if (count == 1) return convert(type, lanes[0]);
  if (count < 1 || count > kMaxLanes) throw error("a vector has 1 to {} lanes, not {}", kMaxLanes, count);
  if (type.lanes != 1 && type.lanes != count) throw error("{} has {} lanes, not {}", type, type.lanes, count);
  std::vector<Expr> args;
  for (const Expr& value : lanes) {
    if (value->type.lanes != 1) throw error("the lanes of a vector are scalars, but `{}` is {}", value, value->type);
    args.push_back(convert(type.element(), value));
  }
  return limited(Expr({.op = Op::Pack, .type = type.with_lanes(count), .args = std::move(args)}));
}

Expr lane(const Expr& vector, int index) {
  if (vector->type.lanes == 1) return vector;
  if (index < 0 || index >= vector->type.lanes) throw error("{} has no lane {}", vector->type, index);
  if (vector->op == Op::Pack) return vector->args[vector->args.size() == 1 ? 0 : index];
  return Expr({.op = Op::Lane, .type = vector->type.element(), .args = {vector}, .int_value = index});
}

Expr ramp(const Expr& base, const Expr& stride, int lanes) {
  if (lanes < 1 || lanes > kMaxLanes) throw error("a vector has 1 to {} lanes, not {}", kMaxLanes, lanes);
  std::vector<Expr> values;
  values.reserve(lanes);
  for (int i = 0; i < lanes; ++i) values.push_back(apply(Op::Add, base, apply(Op::Mul, stride, i)));
  return pack(values[0]->type, values);
}

Expr infinity(DType type) {
  if (!type.is_float() || (type.scalar_bits() <= 8 && type.scalar != Scalar::Float8E5M2)) {
    throw error("{} has no infinity", type).help("T.max_value and T.min_value give its extremes");
  }
  const double value = std::numeric_limits<double>::infinity();
  return broadcast(Expr({.op = Op::FloatConstant, .type = type.element(), .float_value = value}), type.lanes);
}

Expr finite_extreme(DType type, bool largest) {
  if (type.lanes > 1) return broadcast(finite_extreme(type.element(), largest), type.lanes);
  if (type.is_handle()) throw error("an address has no extreme values");
  if (type.scalar == Scalar::Float8E8M0 && !largest) return constant(type, decode_float(type.scalar, 0));
  if (type.is_float()) return constant(type, (largest ? 1 : -1) * largest_finite(type.scalar));
  if (!type.is_signed_int()) return int_constant(type, largest ? -1 : 0);
  const auto highest = static_cast<int64_t>((uint64_t{1} << (type.bits() - 1)) - 1);
  return int_constant(type, largest ? highest : -highest - 1);
}

std::vector<Expr> unflatten(const Expr& index, const std::vector<Expr>& shape) {
  std::vector<Expr> coordinates(shape.size());
  Expr rest = index;
  for (size_t axis = shape.size(); axis-- > 1;) {
    coordinates[axis] = apply(Op::FloorMod, rest, shape[axis]);
    rest = apply(Op::FloorDiv, rest, shape[axis]);
  }
  if (!shape.empty()) coordinates[0] = rest;
  return coordinates;
}

Expr flatten(const std::vector<Expr>& coordinates, const std::vector<Expr>& shape) {
  Expr index = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) index = index * shape[axis] + coordinates[axis];
  return index;
}

}  // namespace tileweave::ir::scalar
