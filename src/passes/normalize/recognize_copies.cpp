#include <algorithm>

#include "analysis/variance.h"
#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/tile_ops.h"
#include "ir/unfold.h"
#include "ir/visit.h"
#include "passes/distribute/loop_forms.h"
#include "passes/passes.h"
#include "passes/schedule/pipelining.h"

namespace tileweave::passes {
namespace {

/// The one store that `body` comes to. A branch whose arms store to the same element becomes a choice of values.
std::optional<ir::Store> only_store(const Block& body, Site site) {
  if (body.empty() || !std::all_of(body.begin(), body.end() - 1, std::mem_fn(&Stmt::is<ir::Let>))) return std::nullopt;
  for (const Stmt& stmt : body) site.step_over(stmt);
  const auto simplify = [&](const Expr& expr) { return site.facts.simplify(expr); };
  if (body.back().is<ir::Store>()) return *map_exprs(body.back(), simplify).as<ir::Store>();
  const auto* branch = body.back().as<ir::If>();
  if (branch == nullptr) return std::nullopt;
  std::optional<ir::Store> then = only_store(branch->then, site);
  const std::optional<ir::Store> otherwise = only_store(branch->otherwise, site);
  if (!then || !otherwise || then->buffer != otherwise->buffer || !equal(then->indices, otherwise->indices) ||
      then->value->type != otherwise->value->type) {
    return std::nullopt;
  }
  then->value = select(simplify(branch->condition), then->value, otherwise->value);
  return then;
}

Expr is_inside(const Buffer& buffer, const std::vector<Expr>& indices) {
  Expr inside = ir::bool_constant(true);
  for (int axis = 0; axis < buffer->rank(); ++axis)
    inside = logical_and(inside, logical_and(indices[axis] >= 0, indices[axis] < buffer->shape[axis]));
  return inside;
}

/// The load in `value`, without a test of the author's that only repeats what its guard does.
Expr without_own_guard(const Expr& value, arith::Facts facts, const CompilationUnit& unit) {
  if (value->op != ir::Op::Select) return value;
  const Expr& access = value->args[1];
  if (access->op != ir::Op::Load || !unit.switches.guard_global_accesses ||
      !unit.alignment.is_launch_tensor(access->buffer) || !equal(value->args[2], unit.safe_value(access->buffer))) {
    return value;
  }
  facts.assume(is_inside(access->buffer, access->args));
  return facts.proves(value->args[0]) ? access : value;
}

std::optional<Stmt> as_copy(const Stmt& stmt, const Site& site, const CompilationUnit& unit) {
  const ir::Parallel& loop = *stmt.as<ir::Parallel>();
  const Site inside = site.inside(stmt);
  const std::optional<ir::Store> store = only_store(loop.body, inside);
  if (!store || !inside.facts.proves(is_inside(store->buffer, store->indices))) return std::nullopt;
  const Expr source = without_own_guard(store->value, inside.facts, unit);
  if (source->op != ir::Op::Load || source->buffer->scope != Scope::Global || peer_family(source->buffer) ||
      source->buffer->dtype != store->buffer->dtype || source->type != store->buffer->dtype) {
    return std::nullopt;
  }

  std::vector<ir::Var> vars;
  std::vector<Expr> extents;
  for (size_t axis = 0; axis < loop.vars.size(); ++axis) {
    if (!(as_int(loop.extents[axis]) > 0)) return std::nullopt;
    if (is_int(loop.extents[axis], 1)) continue;
    vars.push_back(loop.vars[axis]);
    extents.push_back(loop.extents[axis]);
  }
  const auto from = box_swept_by(Region::element(source->buffer, source->args), vars, extents, inside.facts);
  const auto to = box_swept_by(Region::element(store->buffer, store->indices), vars, extents, inside.facts);
  if (vars.empty() || !from || !to) return std::nullopt;

  const Stmt copy(stmt.location(), ir::Copy{.src = *from, .dst = *to, .vector_width = loop.vector_width});
  const std::set<ir::Var> inner = ir::bound_in({stmt});
  const auto is_private = [&](const ir::Var& var) { return inner.contains(var) || var == site.thread; };
  const bool is_common = !ir::mentions({copy}, is_private) && std::ranges::none_of(from->origin, ir::has_load);
  return is_common ? std::optional(copy) : std::nullopt;
}

}  // namespace

void recognize_copies(CompilationUnit& unit, const Setup& /*setup*/) {
  const analysis::Variance variance = analysis::Variance::among_threads(unit);
  const auto recognize = [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
    if (!stmt.is_collective() && !stmt.is<ir::Unfold>()) return std::nullopt;
    if (!stmt.is<ir::Parallel>()) return Block{stmt};
    Block copies;
    for (const Buffer& tile : tiles_loaded_by(stmt)) {
      const std::optional<Stmt> copy = as_copy(part_that_loads(tile, stmt), site, unit);
      const auto varies = [&](const Expr& index) { return variance.varies(index); };
      if (!copy || std::ranges::any_of(copy->as<ir::Copy>()->src.origin, varies) ||
          std::ranges::any_of(copy->as<ir::Copy>()->dst.origin, varies)) {
        return Block{stmt};
      }
      copies.push_back(*copy);
    }
    return copies.empty() ? Block{stmt} : copies;
  };
  unit.kernel.body = rewrite(unit.kernel.body, Site::at_start(unit), recognize);
}

}  // namespace tileweave::passes
