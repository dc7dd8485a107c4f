#include <algorithm>

#include "analysis/dependence.h"
#include "ir/control.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/passes.h"
#include "passes/schedule/landing.h"
#include "passes/schedule/pipelining.h"

namespace tileweave::passes {
namespace {

using layout::DistributedLoop;

/// An innermost loop of tile operations, unrolled ones aside, with nothing in it that its author times.
bool is_innermost_tile_loop(const Stmt& stmt, const Site& site) {
  const auto* loop = stmt.as<ir::For>();
  if (loop == nullptr || (loop->kind != ir::LoopKind::Serial && loop->kind != ir::LoopKind::Pipelined)) return false;
  const auto is_tile_loop = [](const Stmt& nested) {
    const bool is_unrolled = nested.is<ir::For>() && nested.as<ir::For>()->kind == ir::LoopKind::Unrolled;
    return analysis::is_loop(nested) && !is_unrolled && has_collective(nested);
  };
  const auto holds_one = [&](const Stmt& own) { return !own.is_collective() && ir::contains({own}, is_tile_loop); };
  if (!has_collective(stmt) || std::ranges::any_of(loop->body, holds_one)) return false;
  const ir::Effects effects = effects_of(stmt);
  return !effects.synchronizes && !effects.jumps && !site.facts.proves(loop->extent <= 2);
}

/// Such a loop is unrolled, and all its loads are then issued together.
bool only_accumulates(const Stmt& loop) {
  const auto writes_memory = [](const ir::Access& access) {
    return access.writes() &&
           (access.region.buffer->scope == Scope::Global || access.region.buffer->scope == Scope::Shared);
  };
  return std::ranges::none_of(effects_of(loop).accesses, writes_memory) &&
         !ir::contains({loop}, &Stmt::is<ir::WarpExchange>);
}

/// Registers are spent only on a load that moves with `loop`, and with nothing else in it.
Lander::Test moves_with(const Stmt& loop, const ir::Kernel& kernel) {
  const ir::Var counter = loop.as<ir::For>()->var;
  return [&kernel, counter, inner = ir::bound_in({loop}), effects = effects_of(loop)](const Expr& access,
                                                                                      const Stmt& user) {
    const auto is_other = [&](const ir::Var& var) {
      return var != counter && inner.contains(var) && std::ranges::count(user.as<DistributedLoop>()->vars, var) == 0;
    };
    return uses(access, counter) && !mentions(access, is_other) &&
           !analysis::may_be_written(access->buffer, effects, kernel);
  };
}

/// Once loops have been distributed, no other operation on whole tiles writes a fragment.
bool multiplies_tiles(const Stmt& stmt) {
  ir::Effects own;
  if (stmt.is_collective()) stmt.declare_effects(own);
  return std::ranges::any_of(own.accesses, [](const ir::Access& access) {
    return access.writes() && access.region.buffer->scope == Scope::Fragment;
  });
}

}  // namespace

void land_loads(CompilationUnit& unit, const Setup& setup) {
  const target::Tuning& tuning = setup.target.tuning;
  const bool multiplies = contains(unit.kernel.body, multiplies_tiles);
  const int crowd = tuning.blocks_that_hide_latency * tuning.multiprocessors;
  const bool is_crowded = analysis::block_count(unit.kernel).value_or(crowd) >= crowd;
  const auto land_in = [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
    if (stmt.is_collective()) return Block{stmt};
    if (!is_innermost_tile_loop(stmt, site)) return std::nullopt;
    const bool accumulates = !multiplies && only_accumulates(stmt);
    if (accumulates && is_crowded) return std::nullopt;
    Lander lander(unit, accumulates ? tuning.least_prefetch_bytes : 0,
                  multiplies ? tuning.prefetch_bytes_beside_gemm : tuning.prefetch_bytes_per_thread,
                  moves_with(stmt, unit.kernel));
    // A loop that fills a stage of a pipeline runs ahead as it is.
    const bool has_stages = pipeline_depth(stmt, setup.strategy) >= 2;
    const Stmt landed = map_blocks(stmt, site, [&](const Block& body, const Site& start) {
      return rewrite(body, start, [&](const Stmt& nested, const Site& here) {
        const bool may_land = nested.is<DistributedLoop>() && !(has_stages && tile_loaded_by(nested));
        return std::optional(may_land ? lander.land(nested, here) : Block{nested});
      });
    });
    unit.landing_buffers.insert(lander.landings().begin(), lander.landings().end());
    return Block{landed};
  };
  if (setup.strategy.overlap_products) unit.kernel.body = rewrite(unit.kernel.body, Site::at_start(unit), land_in);
}

}  // namespace tileweave::passes
