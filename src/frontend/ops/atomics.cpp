#include "frontend/ops/atomics.h"

#include "frontend/ops/threads.h"
#include "frontend/ops/tiles.h"
#include "ir/remote_ops.h"
#include "ir/scalar.h"

namespace tileweave::frontend {
namespace {

MemoryScope scope_for(const Buffer& buffer) { return peer_family(buffer) ? MemoryScope::System : MemoryScope::Device; }

Expr emit_atomic(Builder& b, Atomic::Kind kind, const Buffer& buffer, const std::vector<Expr>& indices,
                 const Expr& value, const AtomicOptions& options) {
  const Expr converted = value ? scalar::convert(buffer->dtype, value) : value;
  const DType type = value ? converted->type : buffer->dtype;
  const Var result = options.return_previous ? b.fresh(type, "previous") : Var();
  b.emit(Atomic{kind, buffer, indices, converted, result, options.order, scope_for(buffer)});
  return result ? Expr(result) : Expr();
}

void refuse_result(const Builder& b, const AtomicOptions& options) {
  if (!options.return_previous) return;
  throw b.error("an atomic on a tile cannot return the previous values").help("apply it to elements, in T.Parallel");
}

}  // namespace

Expr atomic(Builder& b, Atomic::Kind kind, const Operand& dst, const Expr& value, const AtomicOptions& options) {
  const Buffer& buffer = dst.buffer();
  if (dst.form == Operand::Form::Element) return emit_atomic(b, kind, buffer, dst.region.origin, value, options);
  refuse_result(b, options);
  const Expr sampled = b.sample(value);
  for_each_element(b, {}, squeezed(dst.region), [&](const std::vector<Expr>& indices, const Expr&) {
    emit_atomic(b, kind, buffer, indices, sampled, options);
  });
  return {};
}

void tile_atomic(Builder& b, Atomic::Kind kind, const Operand& dst, const Operand& values,
                 const AtomicOptions& options) {
  refuse_result(b, options);
  const auto [from, to] = pair_up(b, values, dst, "an atomic");
  // Each thread works through its own local array. A tile that they all name is still updated once.
  const bool is_common = from.buffer->scope == Scope::Local && !b.may_differ_among_threads(to.origin);
  const int outer = b.depth();
  if (is_common) b.begin_if(is_elected(b, 0));
  for_each_element(b, from, to, [&](const std::vector<Expr>& indices, const Expr& value) {
    emit_atomic(b, kind, dst.buffer(), indices, value, options);
  });
  b.end_to(outer);
}

Expr atomic_add_run(Builder& b, const Operand& dst, const Expr& value, int lanes, bool return_previous) {
  Expr run = value;
  if (value->type.lanes == 1 && value->op == Op::Load && !value->args.empty()) {
    std::vector<Expr> indices = value->args;
    indices.back() = scalar::ramp(indices.back(), 1, lanes);
    run = element(b, value->buffer, indices);
  }
  if (run->type.lanes != lanes || dst.buffer()->shape.empty()) {
    throw b.error("T.atomic_addx{} takes the first of {} adjacent elements on each side", lanes, lanes);
  }
  return emit_atomic(b, Atomic::Kind::Add, dst.buffer(), dst.region.origin, run, {.return_previous = return_previous});
}

Expr atomic_exchange(Builder& b, const Operand& dst, const Expr& expected, const Expr& value, MemoryOrder order) {
  if (dst.form != Operand::Form::Element) throw b.error("an atomic exchange takes one element, not `{}`", dst.region);
  const Buffer& buffer = dst.buffer();
  const Var previous = b.fresh(buffer->dtype, "previous");
  b.emit(Atomic{.kind = expected ? Atomic::Kind::CompareExchange : Atomic::Kind::Exchange,
                .buffer = buffer,
                .indices = dst.region.origin,
                .value = scalar::convert(buffer->dtype, value),
                .result = previous,
                .order = order,
                .scope = scope_for(buffer),
                .expected = expected ? scalar::convert(buffer->dtype, expected) : expected});
  return previous;
}

Expr atomic_load(Builder& b, const Operand& src, MemoryOrder order) {
  if (src.form != Operand::Form::Element) throw b.error("T.atomic_load takes one element, not `{}`", src.region);
  return emit_atomic(b, Atomic::Kind::Load, src.buffer(), src.region.origin, {}, {order, true});
}

}  // namespace tileweave::frontend
