#include "nvidia/lower/addresses.h"

#include <utility>

#include "analysis/run_time_sizes.h"
#include "ir/control.h"
#include "ir/thread_ops.h"
#include "ir/widen.h"
#include "layout/distributed_ops.h"
#include "nvidia/lower/runs.h"
#include "support/math.h"

namespace tileweave::lower {

using ir::Op;

namespace {

/// Whether the offset of every element of `tensor` provably fits 32 bits.
bool is_small(const Buffer& tensor, const arith::Facts& facts) {
  double span = 0;
  for (int axis = 0; axis < tensor->rank(); ++axis) {
    const arith::Interval stride = facts.interval(tensor->strides[axis]);
    if (stride.min < 0) return false;
    span += static_cast<double>(facts.interval(tensor->shape[axis]).max) * static_cast<double>(stride.max);
  }
  return span <= INT32_MAX;
}

Block guarded(const Expr& condition, const Block& body, const Location& at) {
  if (!as_int(condition)) return {{at, ir::If{condition, body}}};
  return condition->int_value != 0 ? body : Block();
}

}  // namespace

const Buffer& Addresser::flat(const Buffer& buffer) {
  if (buffer->scope == Scope::Fragment) return flat(context_.registers_of(buffer));
  if (const auto found = flat_.find(buffer); found != flat_.end()) return found->second;
  ir::BufferNode node = *buffer;
  if (buffer->view_of) node.view_of = flat(buffer->view_of);
  if (buffer->scope == Scope::Global) {
    Expr span = ir::int_constant(kInt64, 1);
    for (int axis = 0; axis < buffer->rank(); ++axis)
      span = span + (cast(kInt64, buffer->shape[axis]) - 1) * buffer->strides[axis];
    node.shape = {span};
    node.strides = {1};
  } else if (context_.unit.rings.contains(buffer)) {
    node.shape = {context_.unit.storage_bytes(buffer) * 8 / buffer->dtype.bits()};
  } else if (!analysis::has_run_time_size(buffer)) {
    node.shape = {product(constants_of(buffer->shape))};
  }
  return flat_[buffer] = make_buffer(std::move(node));
}

Expr Addresser::offset(const Buffer& buffer, const std::vector<Expr>& indices, const Site& site) const {
  const analysis::CompilationUnit& unit = context_.unit;
  if (buffer->scope == Scope::Global) {
    const DType type = !unit.switches.wide_indices && is_small(buffer, site.facts) ? kInt32 : kInt64;
    Expr sum = ir::int_constant(type, 0);
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      const Expr& stride = buffer->strides[axis];
      sum = sum + cast(type, indices[axis]) * (type == kInt64 ? widened(stride) : cast(type, stride));
    }
    return sum;
  }
  if (buffer->scope == Scope::Fragment) return unit.fragment_layouts.at(buffer).register_of(indices);
  // Seeing through the user's names is what lets the terms of a swizzle cancel.
  Expr within = site.facts.simplify(unit.memory_layout(buffer).offset(indices));
  const auto ring = unit.rings.find(buffer);
  if (ring == unit.rings.end() || ring->second.slots == 1) return within;
  return load(flat_.at(ring->second.slot), {0}) * (unit.slot_bytes(buffer) * 8 / buffer->dtype.bits()) + within;
}

Expr Addresser::guard(const Buffer& buffer, const std::vector<Expr>& indices, DType type, const Site& site) const {
  return is_inside(buffer, indices, type.lanes / buffer->dtype.lanes, site, context_);
}

Expr Addresser::flatten(const Expr& root, const Site& site) {
  return transform(root, [&](const Expr& expr) {
    const Buffer& buffer = expr->buffer;
    if (!buffer) return expr;
    ir::ExprNode node = *expr;
    node.args = {offset(buffer, expr->args, site)};
    node.buffer = flat(buffer);
    Expr access(std::move(node));
    if (expr->op != Op::Load || buffer->scope != Scope::Global) return access;
    const Expr outside = broadcast(context_.unit.safe_value(buffer), expr->type.lanes / buffer->dtype.lanes);
    return select(guard(buffer, expr->args, expr->type, site), access, outside);
  });
}

Block Addresser::flatten_atomic(const Stmt& stmt, const Site& site) {
  const Location& at = stmt.location();
  ir::Atomic atomic = *stmt.as<ir::Atomic>();
  const Buffer buffer = atomic.buffer;
  const DType type = atomic.value ? atomic.value->type : atomic.result ? atomic.result->type : buffer->dtype;
  const Expr inside = site.facts.simplify_for_emission(guard(buffer, atomic.indices, type, site));
  atomic.indices = {site.facts.simplify_for_emission(offset(buffer, atomic.indices, site))};
  atomic.buffer = flat(buffer);
  if (!atomic.result || is_int(inside, 1)) return guarded(inside, {{at, atomic}}, at);

  const ir::Var result = std::exchange(atomic.result, ir::make_var("previous", type));
  const Buffer held = ir::make_on_chip_buffer(result->name + "_or_safe", type, Scope::Local, {1}, at);
  return {{at, ir::Store{held, {0}, broadcast(context_.unit.safe_value(buffer), type.lanes / buffer->dtype.lanes)}},
          {at, ir::If{inside, {{at, atomic}, {at, ir::Store{held, {0}, atomic.result}}}}},
          {at, ir::Let{result, load(held, {0})}}};
}

Block Addresser::flatten(const Stmt& original, const Site& site) {
  const Location& at = original.location();
  const auto finish = [&](const Expr& expr) { return site.facts.simplify_for_emission(expr); };
  if (original.is<ir::Assume>() || original.is<layout::RequireUniform>()) return {};
  if (const auto* scope = original.as<layout::ThreadScope>()) {
    const Expr is_member =
        logical_and(Expr(site.thread) >= scope->threads.begin, Expr(site.thread) < scope->threads.end());
    return guarded(finish(is_member), flatten(scope->body, site.inside(original)), at);
  }
  if (const auto* store = original.as<ir::Store>()) {
    std::vector<Expr> indices = store->indices;
    for (Expr& index : indices) index = flatten(index, site);
    const ir::Store flattened{
        flat(store->buffer), {finish(offset(store->buffer, indices, site))}, finish(flatten(store->value, site))};
    return guarded(finish(guard(store->buffer, indices, store->value->type, site)), {{at, flattened}}, at);
  }
  if (original.is<ir::Atomic>()) {
    return flatten_atomic(map_exprs(original, [&](const Expr& expr) { return flatten(expr, site); }), site);
  }

  const Stmt stmt = map_exprs(original, [&](const Expr& expr) { return finish(flatten(expr, site)); });
  if (const auto* call = original.as<ir::ExternCall>(); call != nullptr && !call->result) {
    Expr inside = ir::bool_constant(true);
    for (const Expr& arg : call->args) {
      if (arg->op == Op::AddressOf)
        inside = logical_and(inside, guard(arg->buffer, arg->args, arg->buffer->dtype, site));
    }
    return guarded(finish(flatten(inside, site)), {stmt}, at);
  }
  if (const auto* branch = stmt.as<ir::If>(); branch != nullptr && as_int(branch->condition)) {
    return flatten(is_int(branch->condition, 0) ? branch->otherwise : branch->then, site);
  }
  int index = 0;
  return {ir::map_blocks(stmt, [&](const Block& nested) { return flatten(nested, site.inside(original, index++)); })};
}

Block Addresser::flatten(const Block& block, Site site) {
  for (const auto& [buffer, ring] : context_.unit.rings) flat(ring.slot);
  Block result;
  for (const Stmt& stmt : block) {
    append(result, flatten(stmt, site));
    site.step_over(stmt);
  }
  return result;
}

}  // namespace tileweave::lower
