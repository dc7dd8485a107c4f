#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/liveness.h"
#include "ir/control.h"
#include "ir/tensor_memory_ops.h"
#include "ir/visit.h"
#include "nvidia/ops/cell_ops.h"
#include "nvidia/ops/machine_ops.h"
#include "nvidia/passes/passes.h"
#include "passes/small_grids.h"
#include "support/math.h"
#include "target/occupancy.h"

namespace tileweave::nvidia {
namespace {

/// The width of the widest division by a variable in `block`, or 0.
int division_bits(const ir::Block& block) {
  int bits = 0;
  const auto note = [&](const Expr& expr) {
    if (expr->op >= ir::Op::FloorDiv && expr->op <= ir::Op::TruncMod && !as_int(expr->args[1]))
      bits = std::max(bits, expr->type.scalar_bits());
  };
  ir::walk(block, [&](const Stmt& stmt) { for_each_expr(stmt, [&](const Expr& root) { walk(root, note); }); });
  return bits;
}

/// The registers of each thread at launch, and of each consumer once the producer has given up all but `producer`.
std::pair<int, int> shares(const CompilationUnit& unit, int blocks, int producer, const target::Target& target) {
  const int consumers = unit.threads().count;
  const int threads = consumers + unit.producer_threads;
  const int at_launch = registers_at_launch(target.limits, threads, blocks);
  const int spare = at_launch * threads - producer * unit.producer_threads;
  const int rebalanced = whole_registers(target.limits, spare / consumers);
  return {at_launch, std::max(at_launch, std::min(rebalanced, target.tuning.most_consumer_registers))};
}

/// What the producer keeps. One that looks up the pieces of its tiles holds their positions too. One that divides by
/// variables would keep their reciprocals, if the consumers can spare the room, and in 64 bits needs twice as much. So
/// would an issuer keep its descriptors.
int producer_registers(const CompilationUnit& unit, int blocks, int64_t needed, const target::Target& target) {
  bool has_pieces = false;
  int bits = 0;
  ir::walk(unit.kernel.body, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<ir::For>();
    if (loop == nullptr || !contains(loop->body, &Stmt::is<ChannelLoad>)) return;
    has_pieces = has_pieces || loop->kind == ir::LoopKind::Unrolled;
    bits = std::max(bits, division_bits(loop->body));
  });
  const int step = 2 * target.limits.register_granule;
  const int least = target.tuning.producer_registers + (has_pieces ? step : 0);
  const bool issues = contains(unit.kernel.body, &Stmt::is<ir::ChannelPublish>);
  const int for_constants = bits > 32 ? 2 * step : bits > 0 || issues ? step : 0;
  for (int wanted = target.tuning.producer_registers + for_constants; wanted > least; wanted -= step) {
    if (shares(unit, blocks, wanted, target).second >= needed + target.tuning.register_margin) return wanted;
  }
  return least;
}

int64_t needed_at_launch(const CompilationUnit& unit) {
  int64_t most = 0;
  ir::walk(unit.kernel.body, [&](const Stmt& stmt) {
    if (const auto* gemm = stmt.as<TensorGemm>()) most = std::max(most, least_registers(gemm->tiling));
  });
  return most;
}

/// As many as fit and as the grid can supply: one block's main loop hides another's start and end.
int resident_blocks(const CompilationUnit& unit, int64_t needed, const target::Target& target) {
  const auto fit = [&](int blocks) {
    const auto [at_launch, consumer] = shares(unit, blocks, producer_registers(unit, blocks, needed, target), target);
    return blocks <= blocks_sharing(target.limits, unit.shared_bytes) &&
           blocks * (unit.threads().count + unit.producer_threads) <= target.limits.threads_per_sm &&
           consumer >= needed + (blocks > 2 ? target.tuning.register_margin : 0) && at_launch >= needed_at_launch(unit);
  };
  // An issuer that runs ahead hides them within one block.
  const auto runs_ahead = [](const Stmt& stmt) {
    const auto* gemm = stmt.as<CellGemm>();
    return gemm != nullptr && gemm->by_issuer && !gemm->a_cells;
  };
  if (contains(unit.kernel.body, runs_ahead)) return 1;
  int blocks = target.tuning.most_blocks_with_producer;
  if (const int columns = allocated_columns(unit); columns > 0)
    blocks = std::min(blocks, ir::kTensorMemoryColumns / columns);
  const std::optional<int64_t> grid = analysis::block_count(unit.kernel);
  if (grid && analysis::blocks_are_independent(unit.kernel))
    blocks = static_cast<int>(std::clamp<int64_t>(ceil_div(*grid, target.tuning.multiprocessors), 1, blocks));
  while (blocks > 1 && !fit(blocks)) --blocks;
  return blocks;
}

}  // namespace

void budget_registers(CompilationUnit& unit, const Setup& setup) {
  int64_t needed = analysis::estimate_registers(unit);
  int blocks = unit.kernel.min_blocks_per_sm;
  if (blocks == 0 && unit.producer_threads > 0) blocks = resident_blocks(unit, needed, setup.target);
  const int producer = producer_registers(unit, blocks, needed, setup.target);
  const auto [at_launch, consumer] = shares(unit, blocks, producer, setup.target);
  const target::Tuning& tuning = setup.target.tuning;
  if (consumer > at_launch && consumer < tuning.most_consumer_registers && needed <= consumer + tuning.register_squeeze)
    needed = std::min<int64_t>(needed, consumer);
  // Left to itself, ptxas saves registers for blocks that a small grid lacks, and also once it has to spill anyway.
  if (needed > consumer || passes::is_small_grid(unit.kernel, tuning)) blocks = std::max(blocks, 1);
  unit.registers = {.blocks_per_sm = blocks, .at_launch = at_launch, .needed = needed, .available = consumer};
  if (consumer > at_launch) unit.registers.producer = producer;
}

}  // namespace tileweave::nvidia
