#include "nvidia/lower/runs.h"

#include <algorithm>

#include "ir/remote_ops.h"
#include "ir/widen.h"

namespace tileweave::lower {

namespace {

constexpr int kWidestAccessBits = 128;

}  // namespace

std::vector<Expr> substitute_all(std::vector<Expr> exprs, const ir::Substitution& values) {
  for (Expr& expr : exprs) expr = substitute(expr, values);
  return exprs;
}

bool is_packing(const Expr& value) {
  return value->op == ir::Op::Cast && value->int_value == static_cast<int64_t>(ir::CastMode::Default) &&
         value->args[0]->type == kFloat32 && value->type.is_float() && value->type.bits() <= 16;
}

bool is_run(const Buffer& buffer, const std::vector<Expr>& indices, const ir::Var& lane, int64_t lanes, int64_t width,
            const Site& site, Context& context, const Refusal& refuse) {
  if (indices.empty() || buffer->dtype.lanes != 1) return false;
  const ir::Var run = ir::make_var("run");
  const ir::Var within = ir::make_var("within");
  arith::Facts facts = site.facts;
  facts.bind_range(run, lanes / width);
  facts.bind_range(within, width);
  std::vector<Expr> each = substitute_all(indices, {{lane, Expr(run) * width + within}});
  const bool is_global = buffer->scope == Scope::Global;
  if (!is_global) each = {context.unit.memory_layout(buffer).offset(each)};

  const Expr along_row = each.back();
  each.back() = along_row - within;
  for (Expr& index : each) {
    index = facts.simplify(index);
    if (!uses(index, within)) continue;
    // Iterations that share one element lose nothing, and shared memory serves scattered lanes well.
    if (!is_global || (&index == &each.back() && !uses(facts.simplify(along_row), within))) return false;
    return refuse("a thread's consecutive elements of `{}` are not known to be neighbours", buffer->name);
  }
  if (!facts.divides(width, each.back()))
    return refuse("a thread's part of `{}` is not known to start at a multiple of {} bytes", buffer->name,
                  buffer->dtype.bytes(width));
  return !is_global || context.unit.alignment.rows_are_aligned(buffer, buffer->dtype.bytes(width), facts, refuse);
}

int64_t widest_run(const Buffer& buffer, const std::vector<Expr>& indices, const ir::Var& lane, int64_t lanes,
                   const Site& site, Context& context, const Refusal& refuse) {
  if (std::ranges::none_of(indices, [&](const Expr& index) { return uses(index, lane); })) return 1;
  int64_t width = std::min<int64_t>(lanes, kWidestAccessBits / buffer->dtype.bits());
  const int64_t widest = width;
  while (width > 1 && !is_run(buffer, indices, lane, lanes, width, site, context, width == widest ? refuse : Refusal()))
    width /= 2;
  return std::max<int64_t>(width, 1);
}

Expr is_inside(const Buffer& buffer, const std::vector<Expr>& indices, int64_t width, const Site& site,
               const Context& context) {
  Expr inside = ir::bool_constant(true);
  if (buffer->scope != Scope::Global || !context.unit.switches.guard_global_accesses) return inside;
  for (size_t axis = ir::peer_family(buffer) ? 1 : 0; axis < indices.size(); ++axis) {
    const int64_t beyond = axis + 1 == indices.size() ? width - 1 : 0;
    const Expr index = indices[axis]->type.is_signed_int() ? indices[axis] : cast(kInt64, indices[axis]);
    const Expr size = index->type == kInt64 ? widened(buffer->shape[axis]) : buffer->shape[axis];
    for (const Expr& test : {index >= 0, index < size - beyond}) {
      if (!site.facts.proves(test)) inside = logical_and(inside, test);
    }
  }
  return inside;
}

}  // namespace tileweave::lower
