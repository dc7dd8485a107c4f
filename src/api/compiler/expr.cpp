#include "api/compiler/states.h"
#include "ir/scalar.h"

namespace tw {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

using ir::MathFunction;
using ir::Op;

template <class Make>
Expr made(Where at, const Make& make) {
  return wrap(translating<CompileError>(at, make));
}

/// `a` as an operand beside `b`, whose type may promote a literal.
ir::Expr promoted(const Expr& a, const Expr& b) { return unwrap(a, unwrap(b)->type); }

Expr apply(Op op, const Expr& a, const Expr& b, Where at) {
  return made(at, [&] { return ir::scalar::apply(op, promoted(a, b), promoted(b, a)); });
}

Expr apply(Op op, const Operand& a) {
  return made(a.at, [&] { return ir::scalar::apply(op, unwrap(a.value)); });
}

Expr call(MathFunction function, const Expr& x, Where at) {
  return made(at, [&] { return ir::scalar::call(function, {unwrap(x)}); });
}

ExprPointer share(ir::Expr expr, std::optional<double> digits = std::nullopt) {
  return std::make_shared<const ExprState>(ExprState{std::move(expr), digits});
}

}  // namespace

ExprPointer detail::literal(bool value) { return share(ir::bool_constant(value)); }
ExprPointer detail::literal(int64_t value) { return share(value); }
ExprPointer detail::literal(double value) { return share(ir::scalar::literal(value), value); }

ExprPointer detail::literal(uint64_t value) {
  const auto bits = static_cast<int64_t>(value);
  return bits >= 0 ? share(bits) : share(ir::int_constant(tileweave::kUInt64, bits));
}

Expr detail::wrap(ir::Expr expr) { return Expr(share(std::move(expr))); }

ir::Expr detail::unwrap(const Expr& expr, tileweave::DType other) {
  const ExprState& state = *state_of(expr);
  return state.digits ? ir::scalar::literal(*state.digits, other) : state.expr;
}

std::vector<Expr> detail::wrap(const std::vector<ir::Expr>& exprs) {
  std::vector<Expr> wrapped;
  for (const ir::Expr& expr : exprs) wrapped.push_back(wrap(expr));
  return wrapped;
}

std::vector<ir::Expr> detail::unwrap(const std::vector<Expr>& exprs) {
  std::vector<ir::Expr> unwrapped;
  for (const Expr& expr : exprs) unwrapped.push_back(unwrap(expr));
  return unwrapped;
}

DType Expr::dtype() const { return exposed(unwrap(*this)->type).value(); }

Expr operator+(const Operand& a, const Operand& b) { return apply(Op::Add, a.value, b.value, a.at); }
Expr operator-(const Operand& a, const Operand& b) { return apply(Op::Sub, a.value, b.value, a.at); }
Expr operator*(const Operand& a, const Operand& b) { return apply(Op::Mul, a.value, b.value, a.at); }
Expr operator%(const Operand& a, const Operand& b) { return apply(Op::TruncMod, a.value, b.value, a.at); }
Expr operator&(const Operand& a, const Operand& b) { return apply(Op::BitAnd, a.value, b.value, a.at); }
Expr operator|(const Operand& a, const Operand& b) { return apply(Op::BitOr, a.value, b.value, a.at); }
Expr operator^(const Operand& a, const Operand& b) { return apply(Op::BitXor, a.value, b.value, a.at); }
Expr operator<<(const Operand& a, const Operand& b) { return apply(Op::ShiftLeft, a.value, b.value, a.at); }
Expr operator>>(const Operand& a, const Operand& b) { return apply(Op::ShiftRight, a.value, b.value, a.at); }
Expr operator==(const Operand& a, const Operand& b) { return apply(Op::Equal, a.value, b.value, a.at); }
Expr operator!=(const Operand& a, const Operand& b) { return apply(Op::NotEqual, a.value, b.value, a.at); }
Expr operator<(const Operand& a, const Operand& b) { return apply(Op::Less, a.value, b.value, a.at); }
Expr operator<=(const Operand& a, const Operand& b) { return apply(Op::LessEqual, a.value, b.value, a.at); }
Expr operator&&(const Operand& a, const Operand& b) { return apply(Op::And, a.value, b.value, a.at); }
Expr operator||(const Operand& a, const Operand& b) { return apply(Op::Or, a.value, b.value, a.at); }
Expr operator>(const Operand& a, const Operand& b) { return b < a; }
Expr operator>=(const Operand& a, const Operand& b) { return b <= a; }
Expr operator-(const Operand& a) { return apply(Op::Neg, a); }
Expr operator~(const Operand& a) { return apply(Op::BitNot, a); }
Expr operator!(const Operand& a) { return apply(Op::Not, a); }

Expr operator/(const Operand& a, const Operand& b) {
  const bool of_floats = unwrap(a.value)->type.is_float() || unwrap(b.value)->type.is_float();
  return apply(of_floats ? Op::Div : Op::TruncDiv, a.value, b.value, a.at);
}

Expr floor_div(const Expr& a, const Expr& b, Where at) { return apply(Op::FloorDiv, a, b, at); }
Expr floor_mod(const Expr& a, const Expr& b, Where at) { return apply(Op::FloorMod, a, b, at); }
Expr min(const Expr& a, const Expr& b, Where at) { return apply(Op::Min, a, b, at); }
Expr max(const Expr& a, const Expr& b, Where at) { return apply(Op::Max, a, b, at); }

Expr ceil_div(const Expr& a, const Expr& b, Where at) {
  return made(at, [&] { return ir::scalar::ceil_div(unwrap(a), unwrap(b)); });
}

Expr select(const Expr& condition, const Expr& then, const Expr& otherwise, Where at) {
  return made(
      at, [&] { return ir::scalar::select(unwrap(condition), promoted(then, otherwise), promoted(otherwise, then)); });
}

Expr cast(DType dtype, const Expr& x, Where at) {
  return made(at, [&] { return ir::scalar::convert(internal(dtype), unwrap(x, internal(dtype))); });
}

Expr bit_cast(DType dtype, const Expr& x, Where at) {
  return made(at, [&] { return ir::scalar::bit_cast(internal(dtype), unwrap(x)); });
}

Expr infinity(DType dtype, Where at) {
  return made(at, [&] { return ir::scalar::infinity(internal(dtype)); });
}

Expr abs(const Expr& x, Where at) { return call(MathFunction::Abs, x, at); }
Expr exp(const Expr& x, Where at) { return call(MathFunction::Exp, x, at); }
Expr exp2(const Expr& x, Where at) { return call(MathFunction::Exp2, x, at); }
Expr log(const Expr& x, Where at) { return call(MathFunction::Log, x, at); }
Expr log2(const Expr& x, Where at) { return call(MathFunction::Log2, x, at); }
Expr sqrt(const Expr& x, Where at) { return call(MathFunction::Sqrt, x, at); }
Expr rsqrt(const Expr& x, Where at) { return call(MathFunction::Rsqrt, x, at); }
Expr sin(const Expr& x, Where at) { return call(MathFunction::Sin, x, at); }
Expr cos(const Expr& x, Where at) { return call(MathFunction::Cos, x, at); }
Expr tanh(const Expr& x, Where at) { return call(MathFunction::Tanh, x, at); }
Expr erf(const Expr& x, Where at) { return call(MathFunction::Erf, x, at); }
Expr sigmoid(const Expr& x, Where at) { return call(MathFunction::Sigmoid, x, at); }
Expr floor(const Expr& x, Where at) { return call(MathFunction::Floor, x, at); }
Expr ceil(const Expr& x, Where at) { return call(MathFunction::Ceil, x, at); }
Expr round(const Expr& x, Where at) { return call(MathFunction::RoundAway, x, at); }
Expr isnan(const Expr& x, Where at) { return call(MathFunction::IsNan, x, at); }

Expr pow(const Expr& x, const Expr& y, Where at) {
  return made(at, [&] { return ir::scalar::call(MathFunction::Pow, {promoted(x, y), promoted(y, x)}); });
}

}  // namespace tw
