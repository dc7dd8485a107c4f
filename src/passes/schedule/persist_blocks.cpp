#include <algorithm>

#include "analysis/dependence.h"
#include "ir/channel.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/schedule/shares.h"
#include "support/math.h"

namespace tileweave::passes {
namespace {

/// Such as one around a mask. It adds little to an iteration that loads and multiplies tiles.
bool is_brief_branch(const Stmt& stmt) {
  return stmt.is<ir::If>() && !ir::contains({stmt}, [](const Stmt& inner) {
           return inner.is_collective() ? !inner.is<layout::DistributedLoop>()
                                        : analysis::is_loop(inner) && has_collective(inner);
         });
}

/// Blocks get equal shares of the tiles, which is fair only if every tile is as much work as the next. Tiles that
/// differ in the index `apart` are not compared.
bool tiles_are_alike(const CompilationUnit& unit, const Block& body, const ir::Var& apart = {}) {
  const ir::Substitution same = apart ? ir::Substitution{{apart, 0}} : ir::Substitution();
  bool alike = true;
  walk(body, Site::at_start(unit), [&](const Stmt& stmt, const Site& site) {
    if (stmt.is_collective() || !has_collective(stmt) || is_brief_branch(stmt)) return;
    for_each_expr(stmt, [&](const Expr& expr) {
      alike = alike && unit.alignment.is_known_at_launch(substitute(site.facts.simplify(expr), same));
    });
    alike = alike && !stmt.is<ir::While>();
  });
  return alike;
}

/// The axis, if there is one, along which tiles grow, and for which it pays to pair the first with the last and so on.
std::optional<int> axis_to_pair(const CompilationUnit& unit, const ir::Roles& roles, const target::Tuning& tuning) {
  const std::optional<int64_t> tiles = analysis::block_count(unit.kernel);
  if (!tiles || static_cast<double>(*tiles) / 2 <
                    tuning.least_paired_occupancy * static_cast<double>(round_up(*tiles / 2, tuning.multiprocessors)))
    return std::nullopt;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t extent = as_int(unit.kernel.grid[axis]).value_or(1);
    // Only blocks that persist share their gemms, so to them a line of any length is worth it.
    if (extent % (axis == roles.paired_axis ? 4 : 2) == 0 &&
        (extent <= tuning.longest_paired_line || roles.pairs_gemms()) &&
        tiles_are_alike(unit, roles.users, unit.kernel.block_index[axis]))
      return axis;
  }
  return std::nullopt;
}

}  // namespace

void persist_blocks(CompilationUnit& unit, const Setup& setup) {
  ir::Kernel& kernel = unit.kernel;
  const auto split = std::ranges::find_if(kernel.body, &Stmt::is<ir::Roles>);
  if (!setup.strategy.persist || split == kernel.body.end() || !analysis::blocks_are_independent(kernel)) return;
  if (!unit.uncleared.empty()) return;  // Each tile would add to the one before.
  ir::Roles roles = *split->as<ir::Roles>();
  const target::Tuning& tuning = setup.target.tuning;
  // Blocks that share their gemms need to persist even if each gets just one tile, which is fair whatever the tiles
  // cost.
  const bool is_one_wave = analysis::block_count(kernel).value_or(INT64_MAX) <= tuning.multiprocessors;
  const bool is_fair = tiles_are_alike(unit, roles.users) || (roles.pairs_gemms() && is_one_wave);
  const std::optional<int> paired = is_fair ? std::nullopt : axis_to_pair(unit, roles, tuning);
  if (effects_of(kernel.body).jumps || !(is_fair || paired)) return;

  const int together = paired ? 2 : 1;
  const Expr shares =
      cast(kInt32, kernel.grid[0]) * cast(kInt32, kernel.grid[1]) * cast(kInt32, kernel.grid[2]) / together;
  const ir::Var worker = ir::make_var("worker");
  const ir::Var workers = ir::make_var("workers");
  const ir::Var round = ir::make_var("round");
  const Expr share = Expr(round) / together * workers + worker;
  const Block entry = roles.paired_axis ? enter_cluster(unit, *roles.paired_axis, paired, share, round, setup)
                                        : enter_share(unit, paired, share, round);
  const auto over_tiles = [&](const Block& role) {
    Block body = entry;
    for (int axis = 0; axis < 3; ++axis) {
      const Expr index = kernel.block_index[axis];
      body.emplace_back(kernel.at, ir::Assume{logical_and(index >= 0, index < kernel.grid[axis])});
    }
    append(body, role);
    const Expr rounds = ((shares - 1 - worker) / workers + 1) * together;
    return ir::with_fresh_bindings(
        {{kernel.at, ir::For{.var = round, .extent = rounds, .body = body, .unroll_factor = 1}}});
  };
  for (Block& role : roles.added) role = over_tiles(role);
  roles.users = over_tiles(roles.users);

  *split = {kernel.at, roles};
  kernel.grid = {shares, 1, 1};
  if (roles.paired_axis) kernel.cluster = {2, 1, 1};
  unit.remarks.add(Remark::Kind::Schedule, kernel.at,
                   "persistent: one block on each SM loops over the grid, and loads its next tile under the epilogue");
  if (paired)
    unit.remarks.add(Remark::Kind::Schedule, kernel.at, "each block takes a long tile and a short one in turn");
  unit.prologue.clear();
  unit.hardware_block = {worker};
  unit.workers = workers;
  unit.facts.bind_range(worker, shares);
  unit.facts.assume(Expr(workers) > 0);
}

}  // namespace tileweave::passes
