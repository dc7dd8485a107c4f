#include "ir/expr.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <limits>

#include "ir/buffer.h"
#include "ir/integers.h"
#include "ir/opaque_types.h"
#include "support/error.h"
#include "support/number_formats.h"

namespace tileweave::ir {
namespace {

size_t mix(size_t seed, uint64_t value) { return (std::rotl(seed, 23) ^ value) * 0x9E3779B97F4A7C15ULL; }

bool fits_int32(int64_t value) { return value == static_cast<int32_t>(value); }

bool is_comparison(Op op) { return op >= Op::Equal && op <= Op::LessEqual; }

void unify(Expr& a, Expr& b) {
  if (a->type == b->type) return;
  TW_INVARIANT(a->type.is_int() || b->type.is_int());
  const auto adapts = [](const Expr& value, DType type) {
    return as_int(value) && value->type == kInt32 &&
           (type.is_float() || wrap(type, value->int_value) == value->int_value);
  };
  if (adapts(b, a->type) || (!adapts(a, b->type) && a->type.bits() >= b->type.bits())) {
    b = cast(a->type, b);
  } else {
    a = cast(b->type, a);
  }
}

/// What a shift gives depends on its type's width, and is left to the language's rules.
std::optional<int64_t> fold(Op op, int64_t a, int64_t b) {
  return op == Op::ShiftLeft || op == Op::ShiftRight ? std::nullopt : compute(op, a, b);
}

Expr drop_identity(Op op, const Expr& a, const Expr& b) {
  switch (op) {
    case Op::Add:
    case Op::BitXor: return is_int(a, 0) ? b : is_int(b, 0) ? a : Expr();
    case Op::Sub: return is_int(b, 0) ? a : Expr();
    case Op::Mul: return is_int(a, 1) || is_int(b, 0) ? b : is_int(b, 1) || is_int(a, 0) ? a : Expr();
    case Op::FloorDiv: return is_int(b, 1) ? a : Expr();
    case Op::FloorMod: return is_int(b, 1) ? int_constant(a->type, 0) : Expr();
    case Op::And: return is_int(a, 1) || is_int(b, 0) ? b : is_int(b, 1) || is_int(a, 0) ? a : Expr();
    case Op::Or: return is_int(a, 0) || is_int(b, 1) ? b : is_int(b, 0) || is_int(a, 1) ? a : Expr();
    default: return {};
  }
}

Expr access(Op op, DType type, const Buffer& buffer, std::vector<Expr> indices) {
  TW_INVARIANT(indices.size() == buffer->shape.size());
  return Expr({.op = op, .type = type, .args = std::move(indices), .buffer = buffer});
}

}  // namespace

uint64_t next_serial() {
  static std::atomic<uint64_t> counter = 0;
  return ++counter;
}

Var make_var(std::string name, DType type) { return Var(std::make_shared<VarNode>(VarNode{std::move(name), type})); }

Expr::Expr(ExprNode node) {
  // A load may be no more than the corner of a tile, so it is left to the verifier.
  if (node.op != Op::Load) require_values(node.type, {});
  for (const Expr& arg : node.args) require_values(arg->type, {});
  size_t hash = mix(static_cast<size_t>(node.op) << 8 | static_cast<size_t>(node.type.scalar), node.int_value);
  hash = mix(hash, std::bit_cast<uint64_t>(node.float_value));
  if (node.var) hash = mix(hash, node.var->serial);
  if (node.buffer) hash = mix(hash, node.buffer->serial);
  for (const Expr& arg : node.args) hash = mix(hash, arg->hash);
  node.hash = hash;
  node_ = std::make_shared<const ExprNode>(std::move(node));
}

Expr::Expr(const Var& var) : Expr(ExprNode{.op = Op::Variable, .type = var->type, .var = var}) {}

Expr::Expr(int64_t value) : Expr(int_constant(fits_int32(value) ? kInt32 : kInt64, value)) {}

Expr int_constant(DType type, int64_t value) {
  return Expr({.op = Op::IntConstant, .type = type, .int_value = wrap(type, value)});
}

Expr bool_constant(bool value) { return int_constant(kBool, value ? 1 : 0); }

Expr constant(DType type, double value) {
  if (type.lanes > 1) return broadcast(constant(type.element(), value), type.lanes);
  if (type.is_bool()) return bool_constant(value != 0);
  if (!type.is_float()) return int_constant(type, static_cast<int64_t>(value));
  const uint64_t bits = encode_float(type.scalar, value, Rounding::NearestEven, type.bits() <= 8);
  return Expr({.op = Op::FloatConstant, .type = type, .float_value = decode_float(type.scalar, bits)});
}

std::optional<int64_t> as_int(const Expr& expr) {
  return expr->op == Op::IntConstant ? std::optional(expr->int_value) : std::nullopt;
}

bool is_int(const Expr& expr, int64_t value) { return as_int(expr) == value; }

bool equal(const Expr& a, const Expr& b) {
  if (a.same_node(b)) return true;
  return a && b && a->hash == b->hash && a->op == b->op && a->type == b->type && a->int_value == b->int_value &&
         std::bit_cast<uint64_t>(a->float_value) == std::bit_cast<uint64_t>(b->float_value) && a->var == b->var &&
         a->buffer == b->buffer && equal(a->args, b->args);
}

bool equal(const std::vector<Expr>& a, const std::vector<Expr>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const Expr& x, const Expr& y) { return equal(x, y); });
}

Expr binary(Op op, Expr a, Expr b) {
  unify(a, b);
  const DType type = is_comparison(op) ? kBool.with_lanes(a->type.lanes) : a->type;
  // A uint64 above 2^63 would compare and divide as a negative number.
  const bool foldable = as_int(a) && as_int(b) && (a->type != kUInt64 || (a->int_value >= 0 && b->int_value >= 0));
  if (foldable) {
    if (const auto value = fold(op, a->int_value, b->int_value)) return int_constant(type, *value);
  }
  if (Expr simpler = drop_identity(op, a, b)) return simpler;
  return Expr({.op = op, .type = type, .args = {std::move(a), std::move(b)}});
}

Expr operator+(const Expr& a, const Expr& b) { return binary(Op::Add, a, b); }
Expr operator-(const Expr& a, const Expr& b) { return binary(Op::Sub, a, b); }
Expr operator*(const Expr& a, const Expr& b) { return binary(Op::Mul, a, b); }
Expr operator/(const Expr& a, const Expr& b) { return binary(a->type.is_float() ? Op::Div : Op::FloorDiv, a, b); }
Expr operator%(const Expr& a, const Expr& b) { return binary(Op::FloorMod, a, b); }
Expr operator^(const Expr& a, const Expr& b) { return binary(Op::BitXor, a, b); }
Expr operator<(const Expr& a, const Expr& b) { return binary(Op::Less, a, b); }
Expr operator<=(const Expr& a, const Expr& b) { return binary(Op::LessEqual, a, b); }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
Expr equals(const Expr& a, const Expr& b) { return binary(Op::Equal, a, b); }
Expr min(const Expr& a, const Expr& b) { return binary(Op::Min, a, b); }
Expr max(const Expr& a, const Expr& b) { return binary(Op::Max, a, b); }
Expr logical_and(const Expr& a, const Expr& b) { return binary(Op::And, a, b); }
Expr logical_or(const Expr& a, const Expr& b) { return binary(Op::Or, a, b); }

Expr logical_not(const Expr& a) {
  if (as_int(a)) return bool_constant(a->int_value == 0);
  if (a->op == Op::Not) return a->args[0];
  return Expr({.op = Op::Not, .type = a->type, .args = {a}});
}

Expr select(const Expr& condition, const Expr& then, const Expr& otherwise) {
  Expr a = then;
  Expr b = otherwise;
  unify(a, b);
  if (as_int(condition)) return condition->int_value != 0 ? a : b;
  return Expr({.op = Op::Select, .type = a->type, .args = {condition, a, b}});
}

Expr cast(DType type, const Expr& value) {
  if (value->type == type) return value;
  if (as_int(value) && (type.is_int() || type.is_bool()) && type.lanes == 1)
    return int_constant(type, value->int_value);
  if (type.is_float() && as_int(value) && fits_int32(value->int_value) && value->type != kUInt64) {
    return constant(type, static_cast<double>(value->int_value));
  }
  if (type.is_float() && value->op == Op::FloatConstant) return constant(type, value->float_value);
  return Expr({.op = Op::Cast, .type = type, .args = {value}});
}

Expr reinterpret(DType type, const Expr& value) {
  return value->type == type ? value : Expr({.op = Op::Reinterpret, .type = type, .args = {value}});
}

Expr with_sign_magnitude_order(const Expr& bits) {
  const DType type = bits->type;
  const Expr sign = binary(Op::ShiftRight, bits, int_constant(type, type.bits() - 1));
  return bits ^ binary(Op::BitAnd, sign, int_constant(type, INT64_MAX >> (64 - type.bits())));
}

Expr broadcast(const Expr& value, int lanes) {
  return lanes == 1 ? value : Expr({.op = Op::Pack, .type = value->type.with_lanes(lanes), .args = {value}});
}

Expr load(const Buffer& buffer, std::vector<Expr> indices, int run) {
  return access(Op::Load, buffer->dtype.with_lanes(buffer->dtype.lanes * run), buffer, std::move(indices));
}

Expr address_of(const Buffer& buffer, std::vector<Expr> indices) {
  return access(Op::AddressOf, kHandle, buffer, std::move(indices));
}

Expr shared_address(const Buffer& buffer, std::vector<Expr> indices) {
  return access(Op::SharedAddress, kUInt32, buffer, std::move(indices));
}

}  // namespace tileweave::ir
