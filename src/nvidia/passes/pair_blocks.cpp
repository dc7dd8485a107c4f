#include <algorithm>

#include "analysis/dependence.h"
#include "ir/tensor_memory_ops.h"
#include "ir/unfold.h"
#include "ir/visit.h"
#include "nvidia/ops/cell_ops.h"
#include "nvidia/passes/issuer.h"
#include "nvidia/passes/neighbours.h"

namespace tileweave::nvidia {
namespace {

/// Of each B: the axis along which its columns lie.
using ColumnAxes = std::map<Buffer, int>;

/// Nothing unless all the gemms are large, and have the shape of one paired instruction.
std::optional<ColumnAxes> halved_operands(const Block& body, const target::Tuning& tuning) {
  ColumnAxes axes;
  std::set<Buffer> left_operands;
  bool fit = true;
  ir::walk(body, [&](const Stmt& stmt) {
    const auto* gemm = stmt.as<CellGemm>();
    if (gemm == nullptr) return;
    const GemmTiling& tiling = gemm->tiling;
    const int axis = gemm->transpose_b ? 0 : 1;
    fit = fit && tiling.step_m == ir::kTensorMemoryLanes && tiling.step_n == tiling.n && tiling.n % 32 == 0 &&
          tiling.n >= tuning.least_paired_columns && gemm->b.buffer->rank() == 2 && gemm->b.is_whole() &&
          axes.emplace(gemm->b.buffer, axis).first->second == axis;
    if (gemm->a) left_operands.insert(gemm->a.buffer);
  });
  const auto is_halved = [&](const Buffer& buffer) { return axes.contains(buffer); };
  return fit && !axes.empty() && std::ranges::none_of(left_operands, is_halved) ? std::optional(axes) : std::nullopt;
}

/// Whether issuers take every gemm.
bool issues_all(const CompilationUnit& unit, const ChannelSet& set, const analysis::Variance& unknown) {
  Remarks unwanted;
  const std::set<Buffer> issued = find_issued_sums(unit, set.assignment, unknown, unwanted);
  return !contains(unit.kernel.body, [&](const Stmt& stmt) {
    return stmt.is<CellGemm>() && !issued.contains(stmt.as<CellGemm>()->sums.token);
  });
}

/// Whether plain copies fill the operands, and alike in all blocks between which `differences` tells.
bool are_common(const ColumnAxes& operands, const Block& body, const analysis::Variance& differences) {
  return !contains(body, [&](const Stmt& stmt) {
    if (stmt.is<ir::Unfold>()) return true;  // Its loads cannot report to the other block.
    if (!fills_shared_tile(stmt)) return false;
    const ir::Effects effects = effects_of(stmt);
    if (std::ranges::none_of(operands, [&](const auto& operand) { return effects.writes(operand.first); }))
      return false;
    const auto* copy = stmt.as<ir::Copy>();
    bool differs = copy == nullptr || copy->src.axes.size() != 2 || differences.varies(copy->src.buffer);
    for_each_expr(stmt, [&](const Expr& expr) { differs = differs || differences.varies(expr); });
    return differs;
  });
}

/// Whether the two load the same `operands`, and start the same gemms.
bool agree(const Neighbours& pair, const ColumnAxes& operands, const Strategy& strategy,
           const analysis::Variance& unknown) {
  Remarks unwanted;
  return are_common(operands, pair.unit.kernel.body, pair.differences) &&
         issues_all(pair.unit, find_channels(pair.unit, strategy, unknown, unwanted), pair.differences);
}

void halve(CompilationUnit& unit, const ColumnAxes& operands, const Expr& rank) {
  std::map<Buffer, Region> halves;
  for (const auto& [buffer, axis] : operands) {
    std::vector<Expr> shape = buffer->shape;
    shape[axis] = shape[axis] / 2;
    const Buffer half =
        ir::make_on_chip_buffer(buffer->name, buffer->dtype, Scope::Shared, constants_of(shape), buffer->declared_at);
    unit.shared_layouts.emplace(half,
                                layout::MemoryLayout::swizzled(half).value_or(layout::MemoryLayout::row_major(half)));
    unit.shared_layouts.erase(buffer);
    halves.emplace(buffer, Region::whole(half));
  }
  unit.kernel.body = ir::rewrite(unit.kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
    if (stmt.is<CellGemm>()) {
      CellGemm gemm = *stmt.as<CellGemm>();
      gemm.b = halves.at(gemm.b.buffer);
      gemm.paired = true;
      return Block{{stmt.location(), gemm}};
    }
    if (!stmt.is<ir::Copy>() || !halves.contains(stmt.as<ir::Copy>()->dst.buffer)) return std::nullopt;
    ir::Copy copy = *stmt.as<ir::Copy>();
    const int axis = copy.src.axes[operands.at(copy.dst.buffer)];
    copy.src.extents[axis] = copy.src.extents[axis] / 2;
    copy.src.origin[axis] = copy.src.origin[axis] + rank * copy.src.extents[axis];
    copy.dst = halves.at(copy.dst.buffer);
    return Block{{stmt.location(), copy}};
  });
}

}  // namespace

std::optional<int> pair_blocks(CompilationUnit& unit, const Setup& setup, const analysis::Variance& unknown) {
  const ir::Kernel& kernel = unit.kernel;
  const std::optional<ColumnAxes> operands = halved_operands(kernel.body, setup.target.tuning);
  if (!setup.strategy.persist || !operands || !analysis::blocks_are_independent(kernel)) return std::nullopt;
  Remarks unwanted;
  for (int axis = 0; axis < 3; ++axis) {
    const std::optional<Neighbours> pair = Neighbours::along(axis, unit, unknown);
    if (!pair || !agree(*pair, *operands, setup.strategy, unknown)) continue;
    CompilationUnit paired = unit;
    halve(paired, *operands, Expr(kernel.block_index[axis]) % 2);
    const ChannelSet set = find_channels(paired, setup.strategy, unknown, unwanted);
    if (!issues_all(paired, set, unknown)) continue;
    unit = std::move(paired);
    unit.remarks.add(Remark::Kind::Schedule, unit.kernel.at,
                     "blocks run in pairs: each loads half of B, and the first issues the gemms of both");
    return axis;
  }
  return std::nullopt;
}

}  // namespace tileweave::nvidia
