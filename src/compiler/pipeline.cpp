#include "compiler/pipeline.h"

#include <algorithm>
#include <utility>

#include "analysis/run_time_sizes.h"
#include "compiler/fallbacks.h"
#include "compiler/spare_stages.h"
#include "ir/control.h"
#include "ir/visit.h"

namespace tileweave::compiler {
namespace {

using analysis::CompilationUnit;
using passes::Setup;
using passes::Strategy;

int deepest_pipeline(const ir::Block& body) {
  int stages = 1;
  ir::walk(body, [&](const ir::Stmt& stmt) {
    const auto* loop = stmt.as<ir::For>();
    if (loop != nullptr && loop->stages > 0) stages = std::max({stages, loop->stages, 2});
  });
  return stages;
}

/// Each depth is tried with staged stores and then without. A producer's rings last for the whole kernel, so without
/// one there may be room for the `deepest` again.
std::optional<Strategy> with_less_shared_memory(Strategy strategy, const CompilationUnit& unit, int deepest) {
  strategy.stage_stores = !strategy.stage_stores;
  if (!strategy.stage_stores) return strategy;
  if (strategy.max_stages > 1) {
    --strategy.max_stages;
    return strategy;
  }
  strategy.max_stages = deepest;
  strategy.producer_threads = 0;
  return unit.producer_threads > 0 ? std::optional(strategy) : std::nullopt;
}

std::optional<Strategy> with_more_registers(Strategy strategy, const CompilationUnit& unit) {
  if (std::exchange(strategy.overlap_products, false)) return strategy;
  // Up to two warpgroups get nearly all that a thread can have, producer or not.
  const bool producer_costs = unit.producer_threads > 0 && unit.threads().count > 2 * layout::kWarpgroupSize;
  strategy.producer_threads = 0;
  return producer_costs ? std::optional(strategy) : std::nullopt;
}

/// A block that has its SM to itself gains from persisting. Its epilogue can then no longer reuse the rings, and may
/// cost them their slots beyond the third.
std::optional<CompilationUnit> persistent(const CompilationUnit& distributed, const CompilationUnit& plain, Setup setup,
                                          StepTimer& timer) {
  if (plain.producer_threads == 0 || plain.registers.blocks_per_sm != 1) return std::nullopt;
  const int fewest = std::min(deepest_pipeline(distributed.kernel.body), setup.target.tuning.enough_stages);
  setup.strategy.persist = true;
  std::vector<Attempt> attempts;
  do {
    CompilationUnit unit = run(Phase::Scheduling, distributed, setup, timer);
    if (!unit.workers || !unit.registers.suffices()) break;
    attempts.push_back({setup.strategy, unit.shared_bytes, unit.registers});
    if (unit.shared_bytes > setup.target.limits.shared_bytes) continue;
    remark_on_fallbacks(attempts, setup.target, unit);
    return unit;
  } while (--setup.strategy.max_stages >= std::max(fewest, 2));
  return std::nullopt;
}

/// What can be added to `unit`, which fits: more stages, and persistence.
CompilationUnit improved(const CompilationUnit& distributed, CompilationUnit unit, Setup setup, StepTimer& timer) {
  if (const std::optional<int> stages = stages_worth_having(distributed, unit, setup.target)) {
    Setup deeper = setup;
    deeper.strategy.min_stages = deeper.strategy.max_stages = *stages;
    CompilationUnit trial = run(Phase::Scheduling, distributed, deeper, timer);
    if (trial.shared_bytes <= setup.target.limits.shared_bytes) {
      unit = std::move(trial);
      setup.strategy = deeper.strategy;
    }
  }
  return persistent(distributed, unit, setup, timer).value_or(unit);
}

Strategy first_strategy(const CompilationUnit& start) {
  const bool may_specialize = start.switches.warp_specialization && start.switches.tma;
  Strategy strategy{.producer_threads = may_specialize ? layout::kWarpgroupSize : 0};
  if (std::ranges::none_of(buffers_of(start.kernel.body), analysis::has_run_time_size)) return strategy;
  // A call may need all the shared memory that the author has not asked for.
  strategy.min_stages = 1;
  strategy.most_staged_tiles = 0;
  strategy.stage_stores = false;
  strategy.frugal = true;
  return strategy;
}

/// The result of the first strategy from `first` on that fits, or else of the last that was tried.
CompilationUnit schedule(const CompilationUnit& start, const target::Target& target, StepTimer& timer, Strategy first) {
  Strategy strategy = first;
  const CompilationUnit distributed = run(Phase::Distribution, start, {target, strategy}, timer);
  const int deepest = std::min(deepest_pipeline(distributed.kernel.body), target.tuning.most_stages);
  strategy.max_stages = deepest;
  std::vector<Attempt> attempts;
  while (true) {
    CompilationUnit unit = run(Phase::Scheduling, distributed, {target, strategy}, timer);
    attempts.push_back({strategy, unit.shared_bytes, unit.registers});
    const bool fits = unit.shared_bytes <= target.limits.shared_bytes;
    // Tiles that the compiler chose to stage are not worth a stage of those that the author did.
    if (!fits && !strategy.stage_stores && unit.staged_tiles > 0) {
      first.most_staged_tiles = unit.staged_tiles / 2;
      return schedule(start, target, timer, first);
    }
    std::optional<Strategy> lesser;
    if (!fits) {
      lesser = with_less_shared_memory(strategy, unit, deepest);
      if (!lesser && !std::exchange(first.frugal, true)) return schedule(start, target, timer, first);
    } else if (!unit.registers.suffices()) {
      lesser = with_more_registers(strategy, unit);
    } else if (!strategy.frugal) {
      unit = improved(distributed, std::move(unit), {target, strategy}, timer);
    }
    if (!lesser) {
      remark_on_fallbacks(attempts, target, unit);
      return unit;
    }
    strategy = *lesser;
  }
}

/// Whether the number of threads can make no difference to what the kernel does.
bool ignores_its_threads(const ir::Block& block, const ir::Var& thread) {
  return std::ranges::all_of(block, [&](const ir::Stmt& stmt) {
    const ir::Effects effects = effects_of(stmt);
    if (effects.opaque || effects.synchronizes || ir::uses({stmt}, thread)) return false;
    const auto outlasts_iteration = [&](const ir::Access& access) {
      return stmt.is_collective() ? access.writes() && access.region.buffer->scope == ir::Scope::Local
                                  : access.kind == ir::Access::Kind::Atomic;
    };
    const ir::Effects own = stmt.is_collective() ? effects : effects_of(without_blocks(stmt));
    bool ignores = std::ranges::none_of(own.accesses, outlasts_iteration);
    if (!stmt.is_collective())
      for_each_block(stmt, [&](const ir::Block& nested) { ignores = ignores && ignores_its_threads(nested, thread); });
    return ignores;
  });
}

CompileError too_much_shared_memory(const CompilationUnit& unit, const target::Target& target) {
  CompileError error(unit.kernel.at, "the kernel needs {} bytes of shared memory, and {} has {}", unit.shared_bytes,
                     target.arch, target.limits.shared_bytes);
  for (const auto& [buffer, offset] : unit.shared_offsets) {
    if (analysis::has_run_time_size(buffer)) continue;
    error.note(buffer->declared_at, "`{}` takes {} bytes", buffer->name, unit.storage_bytes(buffer));
  }
  return error.help("use smaller tiles");
}

}  // namespace

CompilationUnit run_passes(CompilationUnit start, const target::Target& target, StepTimer& timer) {
  CompilationUnit unit = schedule(start, target, timer, first_strategy(start));

  // Twice the threads hold half as much each, and 256 threads can still have all the registers that one may.
  const ir::Kernel& kernel = unit.kernel;
  const bool can_widen = kernel.threads[0] == kernel.thread_count() && kernel.thread_count() <= layout::kWarpgroupSize;
  if (!unit.registers.suffices() && can_widen && ignores_its_threads(start.kernel.body, start.thread)) {
    start.kernel.threads[0] *= 2;
    CompilationUnit wider = schedule(start, target, timer, first_strategy(start));
    if (wider.shared_bytes <= target.limits.shared_bytes && wider.registers.needed < unit.registers.needed) {
      wider.remarks.add(Remark::Kind::Schedule, kernel.at,
                        "{} threads, since each of {} would need about {} registers and could have {}",
                        wider.threads().count, unit.threads().count, unit.registers.needed, unit.registers.available);
      unit = std::move(wider);
    }
  }
  unit = run(Phase::Ordering, std::move(unit), {target}, timer);
  if (unit.shared_bytes > target.limits.shared_bytes) throw too_much_shared_memory(unit, target);
  return unit;
}

}  // namespace tileweave::compiler
