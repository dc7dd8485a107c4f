#include "ir/index_map.h"

#include <algorithm>
#include <bit>

#include "ir/buffer.h"
#include "ir/integers.h"
#include "ir/scalar.h"
#include "ir/visit.h"
#include "support/math.h"

namespace tileweave::ir {
namespace {

[[noreturn]] void refuse(const Expr& part) {
  throw CompileError(Location(), "a layout function cannot contain `{}`", part)
      .help("it may combine its indices and constants with + - * // % ^ & | << and >>");
}

struct Range {
  Expr low, high;
};

/// Every part is taken to be at least zero, except for differences.
Range range_of(const Expr& expr, const Substitution& last_values) {
  if (expr->op == Op::Cast) return range_of(expr->args[0], last_values);
  if (expr->args.empty()) {
    const auto input = expr->var ? last_values.find(expr->var) : last_values.end();
    return input == last_values.end() ? Range{expr, expr} : Range{0, input->second};
  }
  if (expr->args.size() != 2 || expr->buffer || !expr->type.is_int()) refuse(expr);
  const Range a = range_of(expr->args[0], last_values);
  const Range b = range_of(expr->args[1], last_values);
  const auto power_of_two = [&](const Expr& exponent) {
    if (!(as_int(exponent) >= 0) || exponent->int_value > 32) refuse(expr);
    return Expr(int64_t{1} << exponent->int_value);
  };
  switch (expr->op) {
    case Op::Add: return {a.low + b.low, a.high + b.high};
    case Op::Sub: return {a.low - b.high, a.high - b.low};
    case Op::Mul: return {a.low * b.low, a.high * b.high};
    case Op::FloorDiv: return {a.low / b.high, a.high / max(b.low, 1)};
    case Op::FloorMod: return {0, as_int(a.high) && is_int(a.low, 0) ? min(a.high, b.high - 1) : b.high - 1};
    case Op::ShiftLeft: return {a.low * power_of_two(b.low), a.high * power_of_two(b.high)};
    case Op::ShiftRight: return {a.low / power_of_two(b.high), a.high / power_of_two(b.low)};
    case Op::BitAnd: return {0, min(a.high, b.high)};
    case Op::BitOr:
    case Op::BitXor: {
      const Expr narrower = as_int(a.high) && as_int(b.high) ? min(a.high, b.high) : as_int(a.high) ? a.high : b.high;
      if (!(as_int(narrower) >= 0)) refuse(expr);
      const int64_t span = next_power_of_two(narrower->int_value + 1);
      return {0, max(a.high, b.high) / span * span + (span - 1)};
    }
    default: refuse(expr);
  }
}

int64_t computed(const Expr& expr, int64_t a, int64_t b) {
  const std::optional<int64_t> value = compute(expr->op, a, b);
  if (!value) refuse(expr);
  return *value;
}

Expr folded(const Expr& expr) {
  if (expr->op == Op::Cast) return cast(expr->type, expr->args[0]);
  return expr->args.size() == 2 && compute(expr->op, 1, 1) ? binary(expr->op, expr->args[0], expr->args[1]) : expr;
}

}  // namespace

std::vector<Expr> IndexMap::apply(const std::vector<Expr>& indices) const {
  Substitution values;
  for (size_t axis = 0; axis < inputs.size(); ++axis) values[inputs[axis]] = indices.at(axis);
  const bool is_point = std::all_of(indices.begin(), indices.end(), as_int);
  std::vector<Expr> result;
  result.reserve(outputs.size());
  for (const Expr& output : outputs) {
    const Expr image = scalar::limited(substitute(output, values));
    result.push_back(is_point ? transform(image, folded) : image);
  }
  return result;
}

std::vector<Expr> IndexMap::output_shape() const {
  Substitution last_values;
  for (size_t axis = 0; axis < inputs.size(); ++axis) last_values[inputs[axis]] = shape[axis] - 1;
  std::vector<Expr> result;
  result.reserve(outputs.size());
  for (const Expr& output : outputs) result.push_back(range_of(output, last_values).high + 1);
  return result;
}

Expr IndexMap::offset(const std::vector<Expr>& indices) const {
  const std::vector<Expr> extents = output_shape();
  const std::vector<Expr> image = apply(indices);
  // Only a small, constant shape is known to fit in 32 bits.
  double elements = 1;
  for (const Expr& extent : extents) elements *= static_cast<double>(as_int(extent).value_or(INT32_MAX));
  const DType type = elements < INT32_MAX ? kInt32 : kInt64;
  Expr position = int_constant(type, 0);
  for (size_t axis = 0; axis < image.size(); ++axis) {
    position = position * cast(type, extents[axis]) + cast(type, image[axis]);
  }
  return position;
}

std::vector<int64_t> IndexMap::tabulate(const Expr& value) const {
  const std::vector<int64_t> extents = constants_of(shape);
  if (value->op == Op::Cast) return tabulate(value->args[0]);
  if (value->args.size() == 2 && !value->buffer) {
    std::vector<int64_t> table = tabulate(value->args[0]);
    const std::vector<int64_t> other = tabulate(value->args[1]);
    for (size_t i = 0; i < table.size(); ++i) table[i] = computed(value, table[i], other[i]);
    return table;
  }
  std::vector<int64_t> table(product(extents), value->int_value);
  if (as_int(value)) return table;
  const auto axis = std::find(inputs.begin(), inputs.end(), value->var) - inputs.begin();
  if (axis == std::ssize(inputs)) refuse(value);
  const int64_t stride = product({extents.begin() + axis + 1, extents.end()});
  for (int64_t i = 0; i < std::ssize(table); ++i) table[i] = i / stride % extents[axis];
  return table;
}

std::string to_text(const IndexMap& map) {
  // The inputs print by position, whatever they were called.
  std::vector<Expr> positions;
  for (size_t axis = 0; axis < map.inputs.size(); ++axis) positions.emplace_back(make_var(format("i{}", axis)));
  return format("({}) -> ({})", join(map.shape), join(map.apply(positions)));
}

}  // namespace tileweave::ir
