#include "compiler/pipeline.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "analysis/dependence.h"
#include "analysis/run_time_sizes.h"
#include "analysis/thread_count.h"
#include "compiler/fallbacks.h"
#include "compiler/more_threads.h"
#include "compiler/spare_stages.h"
#include "ir/control.h"
#include "ir/tensor_memory_ops.h"
#include "ir/visit.h"
#include "nvidia/passes/passes.h"
#include "target/occupancy.h"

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

/// A tile with one slot, like the queries of attention, holds up the producer until its last use.
CompilationUnit with_outer_stages(const CompilationUnit& distributed, CompilationUnit unit, Setup setup,
                                  StepTimer& timer) {
  int64_t more = 0;
  for (const auto& [buffer, ring] : unit.rings) more += ring.slots == 1 ? unit.slot_bytes(buffer) : 0;
  if (more == 0 || unit.shared_bytes + more > setup.target.limits.shared_bytes) return unit;
  setup.strategy.outer_stages = 2;
  CompilationUnit trial = run(Phase::Scheduling, distributed, setup, timer);
  return trial.shared_bytes <= setup.target.limits.shared_bytes && trial.registers.suffices() ? trial : unit;
}

/// A block that has its SM to itself gains from persisting. Its epilogue can then no longer reuse the rings, and may
/// cost them their slots beyond the third.
std::optional<CompilationUnit> persistent(const CompilationUnit& distributed, const CompilationUnit& plain, Setup setup,
                                          StepTimer& timer) {
  if (plain.producer_threads == 0 || plain.registers.blocks_per_sm != 1) return std::nullopt;
  const target::Tuning& tuning = setup.target.tuning;
  const bool may_loop = analysis::block_count(plain.kernel).value_or(INT64_MAX) > tuning.multiprocessors;
  const int fewest =
      may_loop ? std::min(deepest_pipeline(distributed.kernel.body), tuning.enough_stages) : setup.strategy.max_stages;
  setup.strategy.persist = true;
  std::vector<Attempt> attempts;
  do {
    CompilationUnit unit = run(Phase::Scheduling, distributed, setup, timer);
    if (!unit.workers || !unit.registers.suffices()) break;
    attempts.push_back({setup.strategy, unit.shared_bytes, unit.registers});
    if (unit.shared_bytes > setup.target.limits.shared_bytes) continue;
    if (may_loop) unit = with_outer_stages(distributed, std::move(unit), setup, timer);
    remark_on_fallbacks(attempts, setup.target, unit);
    return unit;
  } while (--setup.strategy.max_stages >= std::max(fewest, 2));
  return std::nullopt;
}

/// What can be done for `unit`, which fits: a better number of stages, and persistence.
CompilationUnit improved(const CompilationUnit& distributed, CompilationUnit unit, Setup setup, StepTimer& timer) {
  if (const std::optional<int> stages = stages_worth_having(distributed, unit, setup.target)) {
    Setup deeper = setup;
    deeper.strategy.min_stages = deeper.strategy.max_stages = *stages;
    CompilationUnit trial = run(Phase::Scheduling, distributed, deeper, timer);
    // A load cannot run further ahead than the store that it depends on, and would lose its ring.
    const bool keeps_rings = *stages == 1 || trial.rings.size() >= unit.rings.size();
    if (trial.shared_bytes <= setup.target.limits.shared_bytes && keeps_rings) {
      unit = std::move(trial);
      setup.strategy = deeper.strategy;
    }
  }
  return persistent(distributed, unit, setup, timer).value_or(unit);
}

Strategy first_strategy(const CompilationUnit& start, const target::Target& target) {
  const bool may_specialize = start.switches.warp_specialization && start.switches.tma;
  Strategy strategy{.producer_threads = may_specialize ? layout::kWarpgroupSize : 0,
                    .tensor_columns = target.has.tcgen05 ? ir::kTensorMemoryColumns : 0};
  if (std::ranges::none_of(buffers_of(start.kernel.body), analysis::has_run_time_size)) return strategy;
  // A call may need all the shared memory that the author has not asked for.
  strategy.min_stages = 1;
  strategy.most_staged_tiles = 0;
  strategy.stage_stores = false;
  strategy.frugal = true;
  return strategy;
}

/// A block waits until its SM has the tensor memory that it asks for. If blocks also wait for each other, there must be
/// enough for all that may be resident. Returns the share of each, if `unit` takes more.
std::optional<int> fewer_tensor_columns(const CompilationUnit& start, const CompilationUnit& unit,
                                        const target::Target& target) {
  const int columns = nvidia::allocated_columns(unit);
  if (columns == 0 || analysis::blocks_are_independent(start.kernel)) return std::nullopt;
  const int registers = unit.registers.producer > 0 ? unit.registers.at_launch : target.limits.register_granule;
  const int most =
      occupancy(target.limits, unit.threads().count + unit.producer_threads, registers, unit.shared_bytes).blocks;
  const int64_t blocks = std::clamp<int64_t>(analysis::block_count(start.kernel).value_or(most), 1, std::max(most, 1));
  const auto share = static_cast<int>(std::bit_floor<uint64_t>(ir::kTensorMemoryColumns / blocks));
  return share < columns ? std::optional(share) : std::nullopt;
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
    if (const auto columns = lesser ? std::nullopt : fewer_tensor_columns(start, unit, target)) {
      first.tensor_columns = *columns;
      return schedule(start, target, timer, first);
    }
    if (!lesser) {
      remark_on_fallbacks(attempts, target, unit);
      return unit;
    }
    strategy = *lesser;
  }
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
  CompilationUnit unit = schedule(start, target, timer, first_strategy(start, target));
  while (may_gain_from_more_threads(start, unit, target)) {
    analysis::set_threads(start.kernel, 2 * start.kernel.threads[0]);
    CompilationUnit wider = schedule(start, target, timer, first_strategy(start, target));
    if (!gains(wider, unit, target)) break;
    unit = std::move(wider);
  }
  unit = run(Phase::Ordering, std::move(unit), {target}, timer);
  if (unit.shared_bytes > target.limits.shared_bytes) throw too_much_shared_memory(unit, target);
  return unit;
}

}  // namespace tileweave::compiler
