#include "passes/distribute/slice_loops.h"

#include <algorithm>
#include <utility>

#include "ir/control.h"
#include "ir/visit.h"
#include "passes/distribute/loop_forms.h"

namespace tileweave::passes {

using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Stmt;

namespace {

/// Whether no iteration that matters has its element outside the fragment, where the new loop does not go.
bool stays_inside(const Stmt& parallel, const FragmentAccess& slice, const arith::Facts& facts) {
  const std::vector<Expr>& indices = slice.subscript.indices;
  bool inside = true;
  for (size_t axis = 0; axis < indices.size(); ++axis)
    inside = inside && facts.proves(indices[axis] >= 0) && facts.proves(indices[axis] < slice.fragment->shape[axis]);
  const ir::Effects effects = effects_of(parallel);
  const auto writes_elsewhere = [&](const ir::Access& access) {
    return access.writes() && (access.region.buffer != slice.fragment || !equal(access.region.origin, indices));
  };
  return inside ||
         (!effects.opaque && !effects.synchronizes && std::ranges::none_of(effects.accesses, writes_elsewhere));
}

template <class Change>
Block map_fragment_indices(const Block& body, const Change& change) {
  const auto change_all = [&](const Buffer& buffer, std::vector<Expr> indices) {
    for (size_t axis = 0; buffer->scope == ir::Scope::Fragment && axis < indices.size(); ++axis)
      indices[axis] = change(indices[axis], buffer, axis);
    return indices;
  };
  const Block read = transform(body, [&](const Expr& expr) {
    return expr->buffer ? with_args(expr, change_all(expr->buffer, expr->args)) : expr;
  });
  return ir::rewrite(read, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* store = stmt.as<ir::Store>();
    if (store == nullptr) return std::nullopt;
    return Block{{stmt.location(), ir::Store{store->buffer, change_all(store->buffer, store->indices), store->value}}};
  });
}

}  // namespace

std::optional<Stmt> over_whole_fragment(const Stmt& parallel, const FragmentAccess& slice, const analysis::Site& site,
                                        const analysis::Variance& variance) {
  const ir::Parallel& loop = *parallel.as<ir::Parallel>();
  const std::vector<Expr>& indices = slice.subscript.indices;
  arith::Facts facts = site.inside(parallel).facts;
  if (!slice.covers_loop || indices.empty() || !stays_inside(parallel, slice, facts)) return std::nullopt;

  ir::Parallel whole = loop;
  whole.vars = make_loop_vars(indices.size());
  whole.extents = slice.fragment->shape;
  const std::set<ir::Var> inner = ir::bound_in({parallel});
  ir::Substitution iteration;
  Expr wanted = ir::bool_constant(true);
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const auto var = std::ranges::find_if(loop.vars, [&](const ir::Var& each) { return uses(indices[axis], each); });
    const bool sweeps = var != loop.vars.end();
    const Expr start = sweeps ? facts.simplify(indices[axis] - *var) : indices[axis];
    if (has_load(start) || mentions(start, [&](const ir::Var& each) { return inner.contains(each); }) ||
        variance.varies(start))
      return std::nullopt;
    facts.bind_range(whole.vars[axis], whole.extents[axis]);
    const Expr position = Expr(whole.vars[axis]) - start;
    if (sweeps && !iteration.emplace(*var, position).second) return std::nullopt;
    wanted = logical_and(wanted, sweeps ? logical_and(position >= 0, position < loop.extents[var - loop.vars.begin()])
                                        : equals(whole.vars[axis], start));
  }
  for (size_t i = 0; i < loop.vars.size(); ++i) {
    if (iteration.emplace(loop.vars[i], 0).second && !is_int(loop.extents[i], 1)) return std::nullopt;
  }

  // Fragments that are sliced alike follow the new loop too.
  const Block body = map_fragment_indices(loop.body, [&](const Expr& index, const Buffer& fragment, size_t axis) {
    const bool is_alike =
        axis < indices.size() && equal(index, indices[axis]) && equal(fragment->shape[axis], whole.extents[axis]);
    return is_alike ? Expr(whole.vars[axis]) : facts.simplify(substitute(index, iteration));
  });
  whole.body = {{parallel.location(), ir::If{facts.simplify(wanted), substitute(body, iteration)}}};
  return Stmt(parallel.location(), std::move(whole));
}

}  // namespace tileweave::passes
