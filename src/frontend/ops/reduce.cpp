#include "frontend/ops/reduce.h"

#include <algorithm>

#include "frontend/ops/copy.h"
#include "frontend/ops/tiles.h"
#include "ir/reducer_ops.h"
#include "ir/scalar.h"
#include "support/math.h"

namespace tileweave::frontend {
namespace {

/// The operand's own buffer if it is all of one; otherwise a new tile of its shape.
Buffer whole_buffer(Builder& b, const Operand& operand, const std::vector<Expr>& shape) {
  const Buffer& buffer = operand.buffer();
  if (operand.region.is_whole() && buffer->scope != Scope::Global) return buffer;
  const Scope scope = buffer->scope == Scope::Local ? Scope::Local : Scope::Fragment;
  return b.allocate(scope, shape, buffer->dtype, buffer->name + "_part");
}

void reduce_privately(Builder& b, const Reduce& op) {
  verify_reduced_shape(op.src, op.dst, op.dim, b.location());
  verify_combiner(op.combiner, op.dst->dtype, "a reduction", b.location());
  const DType type = op.dst->dtype;
  const int outer = b.depth();
  const std::vector<Expr> to = begin_private_loops(b, op.dst->shape, false);
  const Expr identity = op.absolute ? constant(type, 0) : identity_of(op.combiner, type);
  const Buffer total = b.variable(type, op.clear ? identity : load(op.dst, to), "total");

  const int inner = b.depth();
  std::vector<Expr> from = to;
  if (op.dst->rank() < op.src->rank()) from.insert(from.begin() + op.dim, 0);
  from[op.dim] = begin_private_loops(b, {op.src->shape[op.dim]}, false)[0];
  Expr value = scalar::convert(type, load(op.src, from));
  if (op.absolute) value = scalar::call(MathFunction::Abs, {value});
  b.emit(Store{total, {}, combine(op.combiner, load(total, {}), value)});
  b.end_to(inner);
  b.emit(Store{op.dst, to, load(total, {})});
  b.end_to(outer);
}

}  // namespace

void reduce(Builder& b, Combiner combiner, const Operand& src, const Operand& dst, const ReduceOptions& options) {
  const int dim = axis_of(b, src.region, options.dim);
  std::vector<Expr> kept = src.region.extents;
  kept[dim] = 1;
  const Buffer from = whole_buffer(b, src, src.region.extents);
  const Buffer to = whole_buffer(b, dst, kept);
  if (from != src.buffer()) copy(b, src, from);
  if (to != dst.buffer() && !options.clear) copy(b, dst, to);
  const Reduce op{from, to, dim, combiner, options.absolute, options.clear};
  from->scope == Scope::Local && to->scope == Scope::Local ? reduce_privately(b, op) : b.emit(op);
  if (to != dst.buffer()) copy(b, to, dst);
}

Expr test_elements(Builder& b, const Operand& operand, bool all) {
  const Region region = squeezed(pinned(b, operand).region);
  const Buffer result = b.variable(kBool, bool_constant(all), all ? "all_set" : "any_set");
  const int outer = b.depth();
  const std::vector<Expr> at = begin_private_loops(b, region.tile_shape(), false);
  const Expr is_set = scalar::condition(load(region.buffer, region.indices(at)));
  for (int lane = 0; lane < is_set->type.lanes; ++lane) {
    b.emit(Store{result, {}, binary(all ? Op::And : Op::Or, load(result, {}), scalar::lane(is_set, lane))});
  }
  b.end_to(outer);
  return b.let("", load(result, {}));
}

Buffer allocate_reducer(Builder& b, const std::vector<Expr>& shape, DType dtype, Combiner combiner) {
  b.current_kernel("T.alloc_reducer");
  verify_combiner(combiner, dtype, "a reducer", b.location());
  if (shape.empty()) throw b.error("a reducer needs at least one axis");
  Buffer reducer = b.allocate(Scope::Fragment, shape, dtype);
  b.emit(DeclareReducer{reducer, combiner});
  return reducer;
}

void open_reducer(Builder& b, const Buffer& reducer, const Expr& initial) {
  b.emit(ReducerStep{ReducerStep::Kind::Open, reducer, {}, initial});
}

void update_reducer(Builder& b, const Operand& element, const Expr& value) {
  if (element.form != Operand::Form::Element) throw b.error("T.reducer_update takes one element of a reducer");
  b.emit(ReducerStep{ReducerStep::Kind::Update, element.buffer(), element.region.origin, value});
}

void close_reducer(Builder& b, const Buffer& reducer) { b.emit(ReducerStep{ReducerStep::Kind::Close, reducer}); }

}  // namespace tileweave::frontend
