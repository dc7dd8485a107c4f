#include "frontend/negative_indices.h"

#include <utility>
#include <vector>

#include "ir/buffer.h"
#include "ir/scalar.h"
#include "ir/visit.h"

namespace tileweave::frontend {

using ir::Expr;

namespace {

Expr wrapped_where(const LinearFacts& facts, const Expr& condition, const Expr& value) {
  return transform(value, [&](const Expr& part) {
    if (part->op != ir::Op::Load) return part;
    std::vector<Expr> indices = part->args;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      Expr& index = indices[axis];
      // One that is negative anyway has been wrapped, and is still out of range.
      if (facts.is_negative(index, condition) && !facts.is_negative(index)) index = index + part->buffer->shape[axis];
    }
    return with_args(part, std::move(indices));
  });
}

}  // namespace

Expr index_in_lane(const LinearFacts& facts, const Expr& index, int lane, const Expr& axis_length) {
  Expr value = ir::scalar::lane(index, lane);
  if (index->type.lanes == 1 || !index->type.is_signed_int() || !facts.is_ramp(index)) return value;
  if (facts.is_negative(value) || !facts.may_be_negative(value)) return value;
  return ir::scalar::select(value < 0, value + axis_length, value);
}

Expr select_with_wrapping(const LinearFacts& facts, const Expr& condition, const Expr& then, const Expr& otherwise) {
  const Expr test = ir::scalar::condition(condition);
  if (test->type.lanes > 1) return ir::scalar::select(test, then, otherwise);
  return ir::scalar::select(test, wrapped_where(facts, test, then), wrapped_where(facts, logical_not(test), otherwise));
}

}  // namespace tileweave::frontend
