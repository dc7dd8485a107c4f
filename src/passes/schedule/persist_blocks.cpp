#include <algorithm>

#include "analysis/dependence.h"
#include "ir/channel.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

/// Blocks get equal shares of the tiles, which is fair only if every tile is as much work as the next.
bool tiles_are_alike(const CompilationUnit& unit, const Block& body) {
  bool alike = true;
  walk(body, Site::at_start(unit), [&](const Stmt& stmt, const Site& site) {
    if (stmt.is_collective() || !has_collective(stmt)) return;
    for_each_expr(
        stmt, [&](const Expr& expr) { alike = alike && unit.alignment.is_known_at_launch(site.facts.simplify(expr)); });
    alike = alike && !stmt.is<ir::While>();
  });
  return alike;
}

/// Defines the kernel's block indices for tile number `tile`.
Block enter_tile(const CompilationUnit& unit, const Expr& tile) {
  const ir::Kernel& kernel = unit.kernel;
  Block lets;
  // Analyses do not look through unsigned values, so to them each index stays a name with a range.
  const auto define = [&](const ir::Var& var, const Expr& value) {
    const ir::Var held = ir::make_var(var->name + "_of_tile", kUInt32);
    lets.emplace_back(kernel.at, ir::Let{held, cast(kUInt32, value)});
    lets.emplace_back(kernel.at, ir::Let{var, cast(kInt32, held)});
  };
  Expr rest = cast(kUInt32, tile);
  for (int axis = 0; axis < 3; ++axis) {
    const Expr extent = cast(kUInt32, kernel.grid[axis]);
    define(unit.hardware_block[axis], rest % extent);
    rest = rest / extent;
  }
  for (const Stmt& stmt : unit.prologue) {
    const ir::Let& let = *stmt.as<ir::Let>();
    if (let.var->type == kInt32) {
      define(let.var, let.value);
    } else {
      lets.push_back(stmt);
    }
  }
  for (int axis = 0; axis < 3; ++axis) {
    const Expr index = kernel.block_index[axis];
    lets.emplace_back(kernel.at, ir::Assume{logical_and(index >= 0, index < kernel.grid[axis])});
  }
  return lets;
}

}  // namespace

void persist_blocks(CompilationUnit& unit, const Setup& setup) {
  ir::Kernel& kernel = unit.kernel;
  const auto split = std::ranges::find_if(kernel.body, &Stmt::is<ir::Roles>);
  if (!setup.strategy.persist || split == kernel.body.end() || !analysis::blocks_are_independent(kernel)) return;
  ir::Roles roles = *split->as<ir::Roles>();
  if (effects_of(kernel.body).jumps || !tiles_are_alike(unit, roles.users)) return;

  const Expr tiles = cast(kInt32, kernel.grid[0]) * cast(kInt32, kernel.grid[1]) * cast(kInt32, kernel.grid[2]);
  const ir::Var worker = ir::make_var("worker");
  const ir::Var workers = ir::make_var("workers");
  const ir::Var round = ir::make_var("round");
  const auto over_tiles = [&](const Block& role) {
    Block body = enter_tile(unit, Expr(round) * workers + worker);
    append(body, role);
    const Expr rounds = (tiles - 1 - worker) / workers + 1;
    return ir::with_fresh_bindings(
        {{kernel.at, ir::For{.var = round, .extent = rounds, .body = body, .unroll_factor = 1}}});
  };
  for (Block& role : roles.added) role = over_tiles(role);
  roles.users = over_tiles(roles.users);

  *split = {kernel.at, roles};
  kernel.grid = {tiles, 1, 1};
  unit.remarks.add(Remark::Kind::Schedule, kernel.at,
                   "persistent: one block on each SM loops over the grid, and loads its next tile under the epilogue");
  unit.prologue.clear();
  unit.hardware_block = {worker};
  unit.workers = workers;
  unit.facts.bind_range(worker, tiles);
  unit.facts.assume(Expr(workers) > 0);
}

}  // namespace tileweave::passes
