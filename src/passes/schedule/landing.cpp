#include "passes/schedule/landing.h"

#include <algorithm>

#include "ir/control.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"

namespace tileweave::passes {

using analysis::Site;
using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Stmt;
using layout::DistributedLoop;

Block Lander::land(const Stmt& stmt, Site site) {
  DistributedLoop loop = *stmt.as<DistributedLoop>();
  Block result;
  site = site.inside(stmt);
  for (Stmt& step : loop.body) {
    if (!step.is<ir::Let>() && !step.is<ir::Store>()) break;
    const Stmt original = step;
    step = map_exprs(step, [&](const Expr& expr) { return landed(expr, stmt, site, result); });
    site.step_over(original);
  }
  result.emplace_back(stmt.location(), std::move(loop));
  return result;
}

/// `expr`, with those of its loads that are sure to be made moved to loops of their own, in `before`.
Expr Lander::landed(const Expr& expr, const Stmt& user, const Site& site, Block& before) {
  if (expr->op == ir::Op::Load && expr->buffer->scope == ir::Scope::Global) {
    if (Expr held = land_load(site.facts.simplify(expr), user, before)) return held;
  }
  std::vector<Expr> args = expr->args;
  for (size_t i = 0; i < args.size(); ++i) {
    if (!evaluated_when(expr, i)) args[i] = landed(args[i], user, site, before);
  }
  return with_args(expr, std::move(args));
}

Expr Lander::land_load(const Expr& access, const Stmt& user, Block& before) {
  const DistributedLoop& loop = *user.as<DistributedLoop>();
  const Buffer& tensor = access->buffer;
  const int64_t bytes = tensor->dtype.bytes(loop.layout.registers());
  const std::set<ir::Var> inner = ir::bound_in(loop.body);
  if (bytes < least_ || bytes > room_ || access->type != tensor->dtype || tensor->dtype.bits() < 8 ||
      mentions(access, [&](const ir::Var& var) { return inner.contains(var); }) ||
      std::ranges::any_of(access->args, ir::has_load) || !is_worthwhile_(access, user)) {
    return {};
  }
  room_ -= bytes;
  const Location& at = user.location();
  const Buffer landing =
      ir::make_on_chip_buffer(tensor->name + "_next", tensor->dtype, ir::Scope::Fragment, loop.layout.shape(), at);
  unit_.fragment_layouts.emplace(landing, loop.layout);
  landings_.insert(landing);
  const std::vector<Expr> element(loop.vars.begin(), loop.vars.end());
  append(before, ir::with_fresh_bindings(
                     {{at, DistributedLoop{loop.vars, loop.layout, {{at, ir::Store{landing, element, access}}}}}}));
  return load(landing, element);
}

}  // namespace tileweave::passes
