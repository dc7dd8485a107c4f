#include "ir/promotion.h"

#include <algorithm>

#include "ir/scalar.h"
#include "support/error.h"

namespace tileweave::ir::scalar {
namespace {

Expr without_broadcast(const Expr& value) {
  return value->op == Op::Pack && value->args.size() == 1 ? value->args[0] : value;
}

/// Whether every value of the float type `narrow` is one of `wide`, a different float type.
bool contains_floats(DType wide, DType narrow) {
  if (wide.scalar >= Scalar::TFloat32) return wide.scalar > narrow.scalar;
  if (wide.scalar == Scalar::Float8E4M3FN && narrow.scalar == Scalar::Float8E4M3) return true;
  if (wide.scalar == Scalar::Float8E8M0) return false;
  if (narrow.scalar == Scalar::Float8E8M0) return wide.scalar == Scalar::BFloat16;
  return wide.scalar_bits() > narrow.scalar_bits();
}

Scalar promote_elements(DType a, DType b) {
  if (a.scalar == b.scalar) return a.scalar;
  if (a.is_handle() || b.is_handle()) {
    throw CompileError(Location(), "an address cannot be combined with {}", a.is_handle() ? b : a)
        .help("T.reinterpret(address, T.int64) gives its value");
  }
  if (a.is_float() != b.is_float()) return a.is_float() ? a.scalar : b.scalar;
  if (a.is_float()) return contains_floats(a, b) ? a.scalar : contains_floats(b, a) ? b.scalar : Scalar::Float32;
  if (a.is_bool() || b.is_bool()) return a.is_bool() ? b.scalar : a.scalar;
  if (a.scalar_bits() != b.scalar_bits()) return a.scalar_bits() > b.scalar_bits() ? a.scalar : b.scalar;
  return a.is_unsigned_int() ? a.scalar : b.scalar;
}

/// Whether `op` would give another result if the negative `operand` wrapped to an unsigned value. Sums, products and
/// bitwise operations would not, as they wrap themselves.
bool needs_sign(Op op, const Expr& operand) {
  if (!may_be_negative(operand)) return false;
  if (op == Op::Min || op == Op::Max || (op >= Op::Equal && op <= Op::LessEqual)) return true;
  return is_literal(operand) && (op == Op::Select || (op >= Op::FloorDiv && op <= Op::TruncMod));
}

}  // namespace

DType promote(DType a, DType b) {
  if (a.lanes != b.lanes && a.lanes != 1 && b.lanes != 1) {
    throw CompileError(Location(), "{} and {} differ in their lanes", a, b);
  }
  return {promote_elements(a, b), std::max(a.lanes, b.lanes)};
}

DType result_type(Op op, const Expr& a, const Expr& b) {
  DType type = promote(a->type, b->type);
  for (const Expr& operand : {a, b}) {
    if (is_literal(operand) || op == Op::Select) type = holding(type, operand);
  }
  if (!type.is_unsigned_int()) return type;
  const int bits = type.scalar_bits();
  if (op == Op::ShiftRight && may_be_negative(a)) type.scalar = bits == 64 ? Scalar::Int64 : Scalar::Int32;
  if (bits < 64 && (needs_sign(op, a) || needs_sign(op, b))) type.scalar = bits == 32 ? Scalar::Int64 : Scalar::Int32;
  return type;
}

DType holding(DType type, const Expr& operand) {
  if (!type.is_float() || type.scalar_bits() > 16 || !operand->type.is_int()) return type;
  bool holds = type.scalar_bits() == 16 && operand->type.scalar_bits() <= 8;
  if (const auto value = as_int(without_broadcast(operand))) {
    const auto wanted = static_cast<double>(*value);
    holds = (*value >= 0 || operand->type.is_signed_int()) && constant(type.element(), wanted)->float_value == wanted;
  }
  return holds ? type : kFloat32.with_lanes(type.lanes);
}

bool is_literal(const Expr& value) { return without_broadcast(value)->op <= Op::FloatConstant; }

bool may_be_negative(const Expr& value) {
  return value->type.is_signed_int() && as_int(without_broadcast(value)).value_or(-1) < 0;
}

bool is_narrow(const Expr& value) {
  if (value->type.scalar_bits() <= 32) return value->type.is_int() || value->type.is_bool();
  if (value->type != kInt64) return false;
  if (as_int(value)) return value->int_value >= -(int64_t{1} << 32) && value->int_value <= int64_t{1} << 32;
  const bool is_sum = value->op == Op::Cast || value->op == Op::Add || value->op == Op::Sub;
  return is_sum && std::all_of(value->args.begin(), value->args.end(), is_narrow);
}

}  // namespace tileweave::ir::scalar
