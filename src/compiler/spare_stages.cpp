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

}  // namespace

std::optional<int> stages_worth_having(const analysis::CompilationUnit& distributed,
                                       const analysis::CompilationUnit& unit, const target::Target& target) {
  const target::Tuning& tuning = target.tuning;
  const bool is_small = passes::is_small_grid(unit.kernel, tuning);
  if (!is_small && (unit.producer_threads == 0 || unit.registers.blocks_per_sm != 1 ||
                    contains(distributed.kernel.body, keeps_threads_busy))) {
    return std::nullopt;
  }
  int stages = 0;
  int64_t stage_bytes = 0;
  for (const auto& [buffer, ring] : unit.rings) {
    stages = std::max(stages, ring.slots);
    if (ring.slots > 1) stage_bytes += unit.slot_bytes(buffer);
  }
  if (stage_bytes == 0) return std::nullopt;
  int64_t wanted = tuning.usual_stages;
  if (is_small)
    wanted = std::clamp<int64_t>(1 + ceil_div(tuning.small_grid_bytes_in_flight, stage_bytes), tuning.usual_stages,
                                 tuning.small_grid_stages);
  wanted = std::min(wanted, stages + (target.limits.shared_bytes - unit.shared_bytes) / stage_bytes);
  return wanted > stages ? std::optional(static_cast<int>(wanted)) : std::nullopt;
}

}  // namespace tileweave::compiler
