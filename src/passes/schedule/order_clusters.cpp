#include "ir/control.h"
#include "passes/passes.h"

namespace tileweave::passes {

void order_clusters(CompilationUnit& unit, const Setup& setup) {
  const ir::Kernel& kernel = unit.kernel;
  if (!kernel.cluster) return order_blocks(unit, setup);
  const std::array<int, 3> cluster = *kernel.cluster;
  unit.hardware_block = kernel.block_index;

  // The clusters are ordered as the blocks of a smaller grid would be.
  CompilationUnit coarse{.kernel = {.at = kernel.at, .block_order = kernel.block_order}, .thread = unit.thread};
  for (int axis = 0; axis < 3; ++axis) {
    coarse.kernel.grid[axis] = kernel.grid[axis] / cluster[axis];
    coarse.kernel.block_index[axis] = ir::make_var("cluster_index");
  }
  order_blocks(coarse, setup);
  if (coarse.prologue.empty()) return;

  for (int axis = 0; axis < 3; ++axis) {
    unit.hardware_block[axis] = ir::make_var("hardware_block");
    unit.prologue.emplace_back(kernel.at,
                               ir::Let{coarse.hardware_block[axis], Expr(unit.hardware_block[axis]) / cluster[axis]});
  }
  append(unit.prologue, coarse.prologue);
  for (int axis = 0; axis < 3; ++axis) {
    const Expr first = Expr(coarse.kernel.block_index[axis]) * cluster[axis];
    unit.prologue.emplace_back(
        kernel.at, ir::Let{kernel.block_index[axis], first + Expr(unit.hardware_block[axis]) % cluster[axis]});
  }
}

}  // namespace tileweave::passes
