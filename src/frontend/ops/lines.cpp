#include "frontend/ops/lines.h"

#include "ir/control.h"
#include "ir/scalar.h"

namespace tileweave::frontend {
namespace {

std::vector<Expr> without_ones(std::vector<Expr> shape) {
  std::erase_if(shape, [](const Expr& extent) { return is_int(extent, 1); });
  return shape;
}

}  // namespace

Lines::Lines(Builder& b, const Operand& operand, std::string_view operation)
    : region_(pinned(b, operand).region), shape_(region_.extents) {
  if (region_.buffer->scope == Scope::Local)
    throw b.error("{} is collective, but `{}` is private to each thread", operation, region_.buffer->name);
  for (const Expr& extent : shape_) {
    if (as_int(extent) > 0) continue;
    throw b.error("{} needs a constant shape, but `{}` is ({})", operation, operand.region, join(shape_));
  }
}

Lines::Lines(Builder& b, const Operand& operand, std::string_view operation, const std::vector<Expr>& shape)
    : Lines(b, operand, operation) {
  if (!equal(without_ones(shape_), without_ones(shape)))
    throw b.error("{} needs the shape ({}) here, but `{}` is ({})", operation, join(shape), operand.region,
                  join(shape_));
  shape_ = shape;
}

void Lines::write(Builder& b, const std::vector<Expr>& at, const Expr& value) const {
  b.emit(Store{region_.buffer, indices(at), scalar::convert(dtype(), value)});
}

std::vector<Expr> Lines::indices(const std::vector<Expr>& at) const {
  std::vector<Expr> result = region_.origin;
  size_t own = 0;
  for (size_t axis = 0; axis < at.size(); ++axis) {
    if (is_int(shape_[axis], 1)) continue;
    while (is_int(region_.extents[own], 1)) ++own;
    result[own] = result[own] + at[axis];
    ++own;
  }
  return result;
}

std::vector<Expr> replaced(std::vector<Expr> values, int axis, const Expr& value) {
  values[axis] = value;
  return values;
}

}  // namespace tileweave::frontend
