#include <algorithm>

#include "analysis/dependence.h"
#include "ir/control.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/passes.h"
#include "passes/schedule/pipelining.h"

namespace tileweave::passes {
namespace {

using layout::DistributedLoop;

/// An innermost loop of tile operations, with nothing in it that its author times.
bool is_innermost_tile_loop(const Stmt& stmt, const Site& site) {
  const auto* loop = stmt.as<ir::For>();
  if (loop == nullptr || (loop->kind != ir::LoopKind::Serial && loop->kind != ir::LoopKind::Pipelined)) return false;
  const auto is_tile_loop = [](const Stmt& nested) { return analysis::is_loop(nested) && has_collective(nested); };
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

/// Cuts loads in two: into spare registers, as the data is in memory, and from there.
class Lander {
 public:
  Lander(CompilationUnit& unit, const Stmt& loop, int64_t least, int64_t room)
      : unit_(unit),
        counter_(loop.as<ir::For>()->var),
        inner_(ir::bound_in({loop})),
        effects_(effects_of(loop)),
        least_(least),
        room_(room) {
    inner_.erase(counter_);
  }

  Block land(const Stmt& stmt, Site site) {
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

 private:
  /// `expr`, with those of its loads that are sure to be made moved to loops of their own, in `before`.
  Expr landed(const Expr& expr, const Stmt& user, const Site& site, Block& before) {
    if (expr->op == ir::Op::Load && expr->buffer->scope == Scope::Global) {
      if (Expr held = land_load(site.facts.simplify(expr), user, before)) return held;
    }
    std::vector<Expr> args = expr->args;
    for (size_t i = 0; i < args.size(); ++i) {
      if (!evaluated_when(expr, i)) args[i] = landed(args[i], user, site, before);
    }
    return with_args(expr, std::move(args));
  }

  Expr land_load(const Expr& access, const Stmt& user, Block& before) {
    const DistributedLoop& loop = *user.as<DistributedLoop>();
    const Buffer& tensor = access->buffer;
    const int64_t bytes = tensor->dtype.bytes(loop.layout.registers());
    const auto is_inner = [&](const ir::Var& var) {
      return inner_.contains(var) && std::ranges::count(loop.vars, var) == 0;
    };
    // Registers are spent only on a load that moves with the loop, and on nothing else in it.
    if (bytes < least_ || bytes > room_ || access->type != tensor->dtype || tensor->dtype.bits() < 8 ||
        !uses(access, counter_) || mentions(access, is_inner) || std::ranges::any_of(access->args, ir::has_load) ||
        analysis::may_be_written(tensor, effects_, unit_.kernel)) {
      return {};
    }
    room_ -= bytes;
    const Location& at = user.location();
    const Buffer landing =
        ir::make_on_chip_buffer(tensor->name + "_next", tensor->dtype, Scope::Fragment, loop.layout.shape(), at);
    unit_.fragment_layouts.emplace(landing, loop.layout);
    unit_.landing_buffers.insert(landing);
    const std::vector<Expr> element(loop.vars.begin(), loop.vars.end());
    append(before, ir::with_fresh_bindings(
                       {{at, DistributedLoop{loop.vars, loop.layout, {{at, ir::Store{landing, element, access}}}}}}));
    return load(landing, element);
  }

  CompilationUnit& unit_;
  ir::Var counter_;
  std::set<ir::Var> inner_;
  ir::Effects effects_;
  int64_t least_;  // In bytes of each thread, like `room_`.
  int64_t room_;
};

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
    Lander lander(unit, stmt, accumulates ? tuning.least_prefetch_bytes : 0,
                  multiplies ? tuning.prefetch_bytes_beside_gemm : tuning.prefetch_bytes_per_thread);
    // A loop that fills a stage of a pipeline runs ahead as it is.
    const bool has_stages = pipeline_depth(stmt, setup.strategy) >= 2;
    return Block{map_blocks(stmt, site, [&](const Block& body, const Site& start) {
      return rewrite(body, start, [&](const Stmt& nested, const Site& here) {
        const bool may_land = nested.is<DistributedLoop>() && !(has_stages && tile_loaded_by(nested));
        return std::optional(may_land ? lander.land(nested, here) : Block{nested});
      });
    })};
  };
  if (setup.strategy.overlap_products) unit.kernel.body = rewrite(unit.kernel.body, Site::at_start(unit), land_in);
}

}  // namespace tileweave::passes
