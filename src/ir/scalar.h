#pragma once

#include <string_view>
#include <vector>

#include "ir/expr.h"
#include "ir/math_function.h"
#include "support/number_formats.h"

/// The language's scalar operations: they promote their operands, fold constants, and refuse what has no meaning.
/// Their errors have no location; whoever knows the statement supplies it.
namespace tileweave::ir::scalar {

/// The most nodes in one expression, counted as a tree, and its greatest depth.
inline constexpr int kMaxNodes = 20000;
inline constexpr int kMaxDepth = 1000;
/// `expr`, if it is within those. Reusing an unnamed value doubles the tree, so a short loop could exhaust any pass.
Expr limited(Expr expr);

/// The type to which two operands are promoted.
DType promote(DType a, DType b);

/// A float literal that is combined with a value of type `other`: float32, unless that would lose digits that a float64
/// has.
Expr literal(double value, DType other = kFloat32);

/// Any operation from `Add` to `Or`, with one operand or two.
Expr apply(Op op, const Expr& a);
Expr apply(Op op, const Expr& a, const Expr& b);
Expr ceil_div(const Expr& a, const Expr& b);
Expr select(const Expr& condition, const Expr& then, const Expr& otherwise);
/// `rounding` matters only to the functions that take one.
Expr call(MathFunction function, std::vector<Expr> args, Rounding rounding = Rounding::NearestEven);

/// A scalar is broadcast if `type` is a vector, and a vector keeps its lanes if `type` is a scalar.
Expr convert(DType type, const Expr& value, CastMode mode = CastMode::Default, const Expr& random_bits = {});
Expr bit_cast(DType type, const Expr& value);
/// Whether `value` is not zero.
Expr condition(const Expr& value);
/// `value`, which must be an integer, as an int32 or int64. `role` says what it is for, as in "an index".
Expr index(const Expr& value, std::string_view role);

Expr pack(DType type, const std::vector<Expr>& lanes);
Expr lane(const Expr& vector, int index);
Expr ramp(const Expr& base, const Expr& stride, int lanes);

Expr infinity(DType type);
/// The largest finite value of the type, or the most negative one.
Expr finite_extreme(DType type, bool largest);

/// The row-major coordinates of `index` in `shape`. The first one is not wrapped.
std::vector<Expr> unflatten(const Expr& index, const std::vector<Expr>& shape);
Expr flatten(const std::vector<Expr>& coordinates, const std::vector<Expr>& shape);

}  // namespace tileweave::ir::scalar
