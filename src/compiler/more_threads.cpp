#include "compiler/more_threads.h"

#include <algorithm>

#include "analysis/thread_count.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "nvidia/ops/cell_ops.h"
#include "nvidia/ops/machine_ops.h"
#include "passes/small_grids.h"

namespace tileweave::compiler {
namespace {

using analysis::CompilationUnit;

/// A rough count of the statements that one thread runs, with those of gemms weighted by `gemm_weight`.
double steps_of(const ir::Block& block, double gemm_weight = 1) {
  double steps = 0;
  for (const ir::Stmt& stmt : block) {
    double own = stmt.is<ir::Let>() ? 0 : 1;
    for_each_block(stmt, [&](const ir::Block& nested) { own = std::max(own, steps_of(nested, gemm_weight)); });
    if (const auto* loop = stmt.as<ir::For>()) own *= static_cast<double>(loop->likely_iterations());
    if (const auto* loop = stmt.as<layout::DistributedLoop>()) own *= static_cast<double>(loop->layout.registers());
    if (const auto* gemm = stmt.as<nvidia::TensorGemm>()) {
      // One warpgroup can keep wgmma busy, whereas each `mma.sync` takes some steps of its warp.
      const nvidia::GemmTiling& tiling = gemm->tiling;
      const int64_t results = tiling.is_wgmma() ? tiling.m * tiling.n / 4 : tiling.team_rows() * tiling.team_columns();
      own = static_cast<double>(results) / layout::kWarpSize * static_cast<double>(tiling.k) /
            static_cast<double>(tiling.step_k) * gemm_weight;
    }
    if (const auto* load = stmt.as<nvidia::CellLoad>())
      own = static_cast<double>(load->tiling.accumulator_layout().registers());
    steps += own;
  }
  return steps;
}

bool would_spill(const CompilationUnit& unit) {
  // 256 threads can still have all the registers that one may.
  return !unit.registers.suffices() && unit.threads().count <= layout::kWarpgroupSize;
}

bool has_idle_schedulers(const CompilationUnit& unit, const target::Tuning& tuning) {
  // More warps on one gemm each load more of its operands for less of its result.
  const bool multiplies = contains(unit.kernel.body, [](const ir::Stmt& stmt) {
    return stmt.is<nvidia::TensorGemm>() || stmt.is<nvidia::CellGemm>();
  });
  const double steps = steps_of(unit.kernel.body);
  const bool mostly_computes = steps >= tuning.steps_worth_wider_gemms &&
                               steps_of(unit.kernel.body, 0) >= steps * (1 - tuning.minor_share_of_gemms);
  const int most = !multiplies ? tuning.threads_that_hide_latency : (mostly_computes ? 2 : 1) * layout::kWarpgroupSize;
  return passes::is_small_grid(unit.kernel, tuning) && 2 * unit.threads().count <= most &&
         unit.kernel.min_blocks_per_sm <= 1 && steps >= tuning.steps_worth_more_threads;
}

}  // namespace

bool may_gain_from_more_threads(const CompilationUnit& start, const CompilationUnit& unit,
                                const target::Target& target) {
  return (would_spill(unit) || has_idle_schedulers(unit, target.tuning)) && analysis::ignores_its_threads(start);
}

bool gains(CompilationUnit& wider, const CompilationUnit& unit, const target::Target& target) {
  if (wider.shared_bytes > target.limits.shared_bytes) return false;
  const Location& at = unit.kernel.at;
  if (would_spill(unit) && wider.registers.needed < unit.registers.needed) {
    wider.remarks.add(Remark::Kind::Schedule, at,
                      "{} threads, since each of {} would need about {} registers and could have {}",
                      wider.threads().count, unit.threads().count, unit.registers.needed, unit.registers.available);
    return true;
  }
  if (!wider.registers.suffices() ||
      steps_of(wider.kernel.body) > steps_of(unit.kernel.body) * target.tuning.worthwhile_steps)
    return false;
  wider.remarks.add(Remark::Kind::Schedule, at, "{} threads, since the grid leaves each block an SM of its own",
                    wider.threads().count);
  return true;
}

}  // namespace tileweave::compiler
