#include "compiler/spare_stages.h"

#include <algorithm>

#include "analysis/dependence.h"
#include "ir/async_ops.h"
#include "ir/control.h"
#include "ir/tile_ops.h"
#include "ir/unfold.h"
#include "ir/visit.h"
#include "passes/small_grids.h"
#include "support/math.h"

namespace tileweave::compiler {
namespace {

using ir::Stmt;

/// Whether the threads do work of their own in a pipelined loop, which hides latency as well as a further stage would.
bool keeps_threads_busy(const Stmt& stmt) {
  const auto only_issues = [](const Stmt& nested) {
    return nested.is<ir::Copy>() || nested.is<ir::Unfold>() || nested.is<ir::AssembleTile>() ||
           !has_collective(nested) || (nested.is_collective() && effects_of(nested).computes_asynchronously);
  };
  const auto* loop = stmt.as<ir::For>();
  return loop != nullptr && loop->stages > 0 && !std::ranges::all_of(loop->body, only_issues);
}

/// How many blocks an SM would hold if each had `shared_bytes`.
int resident_blocks(const analysis::CompilationUnit& unit, int64_t shared_bytes, const target::Target& target) {
  const analysis::RegisterBudget& budget = unit.registers;
  const int64_t estimate = std::min<int64_t>(budget.needed - target.tuning.register_squeeze, budget.at_launch);
  const int registers = unit.producer_threads > 0 ? budget.at_launch : static_cast<int>(estimate);
  return occupancy(target.limits, unit.threads().count + unit.producer_threads, registers, shared_bytes).blocks;
}

bool asks_for_one_stage(const ir::Block& body) {
  return !contains(body, [](const Stmt& stmt) { return stmt.is<ir::For>() && stmt.as<ir::For>()->stages > 1; });
}

}  // namespace

std::optional<int> stages_worth_having(const analysis::CompilationUnit& distributed,
                                       const analysis::CompilationUnit& unit, const target::Target& target) {
  const target::Tuning& tuning = target.tuning;
  int stages = 0;
  int64_t stage_bytes = 0;
  for (const auto& [buffer, ring] : unit.rings) {
    stages = std::max(stages, ring.slots);
    if (ring.slots > 1) stage_bytes += unit.slot_bytes(buffer);
  }
  if (stage_bytes == 0) return std::nullopt;
  const auto blocks_with = [&](int64_t count) {
    return resident_blocks(unit, unit.shared_bytes + (count - stages) * stage_bytes, target);
  };
  const bool is_busy = contains(distributed.kernel.body, keeps_threads_busy);
  int64_t wanted = stages + (target.limits.shared_bytes - unit.shared_bytes) / stage_bytes;
  if (passes::is_small_grid(unit.kernel, tuning)) {
    wanted = std::min(wanted, std::clamp<int64_t>(1 + ceil_div(tuning.small_grid_bytes_in_flight, stage_bytes),
                                                  tuning.usual_stages, tuning.small_grid_stages));
  } else if (unit.producer_threads > 0 && unit.registers.blocks_per_sm == 1) {
    wanted = is_busy ? 0 : std::min<int64_t>(wanted, tuning.usual_stages);
  } else if (analysis::blocks_are_independent(unit.kernel)) {
    // Blocks that share an SM hide each other's loads as well as a stage does, and each other's arithmetic too.
    const bool is_crowded =
        analysis::block_count(unit.kernel) >= tuning.blocks_that_hide_latency * tuning.multiprocessors;
    if (is_busy && is_crowded && unit.producer_threads == 0 && asks_for_one_stage(distributed.kernel.body) &&
        blocks_with(stages) == 2 && blocks_with(1) > 2) {
      return 1;
    }
    wanted = std::min<int64_t>(wanted, tuning.usual_stages);
    while (wanted > stages && blocks_with(wanted) < blocks_with(stages)) --wanted;
  } else {
    return std::nullopt;
  }
  return wanted > stages ? std::optional(static_cast<int>(wanted)) : std::nullopt;
}

}  // namespace tileweave::compiler
