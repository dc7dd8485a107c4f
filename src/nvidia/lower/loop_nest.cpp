#include "nvidia/lower/loop_nest.h"

#include <algorithm>

#include "ir/control.h"
#include "nvidia/lower/runs.h"

namespace tileweave::lower {

using layout::Digit;
using layout::Digits;

namespace {

/// `digit` cut where the parts in `inner` begin and end, least significant first.
Digits cut(Digit digit, const Digits& inner) {
  Digits pieces;
  for (const Digit& part : inner) {
    if (part.axis != digit.axis || part.stride != digit.stride || digit.extent == 1) continue;
    pieces.push_back(part);
    digit = {digit.extent / part.extent, digit.axis, digit.stride * part.extent};
  }
  if (digit.extent > 1) pieces.push_back(digit);
  return pieces;
}

bool is_fragment(const Buffer& buffer) { return buffer && buffer->scope == Scope::Fragment; }

/// Registers cannot be indexed at run time, so the serial loops that pick them must unroll.
Block unroll_register_loops(const Block& block) {
  constexpr int64_t kMostIterations = 256;
  return ir::rewrite(block, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* loop = stmt.as<ir::For>();
    if (loop == nullptr || loop->kind != ir::LoopKind::Serial ||
        as_int(loop->extent).value_or(kMostIterations + 1) > kMostIterations)
      return std::nullopt;
    for (const ir::Access& access : effects_of(loop->body).accesses) {
      const std::vector<Expr>& indices = access.region.origin;
      const auto is_picked = [&](const Expr& index) { return uses(index, loop->var); };
      if (is_fragment(access.region.buffer) && std::ranges::any_of(indices, is_picked)) {
        return Block{{stmt.location(), ir::For{loop->var, loop->extent, loop->body, ir::LoopKind::Unrolled}}};
      }
    }
    return std::nullopt;
  });
}

}  // namespace

LoopNest::LoopNest(const layout::DistributedLoop& loop, const Digits& inner, const Site& site)
    : loop_(loop), site_(site), inner_vars_(inner.size()) {
  Digits digits;
  std::vector<Expr> values;
  for (const Digit& whole : loop.layout.register_digits()) {
    for (const Digit& digit : cut(whole, inner)) {
      const auto position = std::ranges::find(inner, digit);
      const ir::Var var = ir::make_var(loop.vars[digit.axis]->name + (position == inner.end() ? "" : "_lane"));
      site_.facts.bind_range(var, digit.extent);
      digits.push_back(digit);
      values.emplace_back(var);
      if (position == inner.end()) {
        outer_.emplace_back(var, digit.extent);
      } else {
        inner_vars_[position - inner.begin()] = var;
      }
    }
  }
  by_register_ = layout::coordinates(digits, values, loop.vars.size());
  const std::set<Buffer> buffers = buffers_of(loop.body);
  indexes_fragments_ = std::ranges::any_of(buffers, is_fragment);
}

std::vector<Expr> LoopNest::coordinates() const {
  std::vector<Expr> result = loop_.layout.thread_origin(site_.thread);
  for (size_t axis = 0; axis < result.size(); ++axis)
    result[axis] = site_.facts.simplify(result[axis] + by_register_[axis]);
  return result;
}

Block LoopNest::body(const Location& at, Context& context) const {
  const std::vector<Expr> full = coordinates();
  ir::Substitution in_thread_zero;
  ir::Substitution in_this_thread;
  Expr is_element = ir::bool_constant(true);
  for (size_t axis = 0; axis < full.size(); ++axis) {
    in_thread_zero[loop_.vars[axis]] = by_register_[axis];
    in_this_thread[loop_.vars[axis]] = full[axis];
    const Expr inside = full[axis] < loop_.layout.shape()[axis];
    if (!site_.facts.proves(inside)) is_element = logical_and(is_element, inside);
  }
  // All threads keep the element of one iteration in the same register.
  const auto register_of = [&](const Buffer& fragment, const std::vector<Expr>& indices) {
    return std::vector{context.unit.fragment_layouts.at(fragment).register_of(substitute_all(indices, in_thread_zero))};
  };
  Block result = transform(unroll_register_loops(loop_.body), [&](const Expr& expr) {
    if (!is_fragment(expr->buffer)) return expr;
    ir::ExprNode node = *expr;
    node.args = register_of(expr->buffer, expr->args);
    node.buffer = context.registers_of(expr->buffer);
    return Expr(std::move(node));
  });
  result = ir::rewrite(result, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* store = stmt.as<ir::Store>();
    if (store == nullptr || !is_fragment(store->buffer)) return std::nullopt;
    return Block{{stmt.location(), ir::Store{context.registers_of(store->buffer),
                                             register_of(store->buffer, store->indices), store->value}}};
  });
  result = substitute(result, in_this_thread);
  return is_int(is_element, 1) ? result : Block{{at, ir::If{is_element, result}}};
}

Block LoopNest::wrap(Block body, const Location& at) const {
  // A loop that needs no registers by name unrolls only enough to keep several accesses in flight.
  constexpr int64_t kUnrolledIterations = 16;
  constexpr int kPartialUnroll = 4;
  int64_t iterations = 1;
  for (const auto& [var, extent] : outer_) {
    const int factor = iterations >= kPartialUnroll ? 1 : kPartialUnroll;
    iterations *= extent;
    const bool whole = indexes_fragments_ || iterations <= (inner_vars_.empty() ? 2 : 1) * kUnrolledIterations;
    body = {{at, ir::For{.var = var,
                         .extent = extent,
                         .body = body,
                         .kind = whole ? ir::LoopKind::Unrolled : ir::LoopKind::Serial,
                         .unroll_factor = whole ? 0 : factor}}};
  }
  return body;
}

}  // namespace tileweave::lower
