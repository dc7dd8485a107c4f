#include "ir/control.h"
#include "passes/passes.h"

namespace tileweave::passes {

using ir::Expr;

void order_blocks(KernelPlan& plan, const Setup& /*setup*/) {
  const ir::Kernel& kernel = plan.kernel;
  plan.hardware_block = kernel.block_index;
  if (kernel.block_order.panel <= 1 || is_int(kernel.grid[0], 1) || is_int(kernel.grid[1], 1)) return;

  const auto define = [&](const std::string& name, const Expr& value) {
    const ir::Var var = ir::make_var(name, kUInt32);
    plan.prologue.emplace_back(kernel.at, ir::Let{var, value});
    return Expr(var);
  };
  for (const int axis : {0, 1}) plan.hardware_block[axis] = ir::make_var(axis == 0 ? "block_x" : "block_y");
  const auto index = [&](int axis) { return cast(kUInt32, plan.hardware_block[axis]); };
  const auto extent = [&](int axis) { return cast(kUInt32, kernel.grid[axis]); };

  const int across = kernel.block_order.by_column ? 0 : 1;
  const int along = 1 - across;
  const Expr width = kernel.block_order.panel;
  const Expr number = define("block_number", index(1) * extent(0) + index(0));
  const Expr panel = define("panel", number / (extent(along) * width));
  const Expr within = define("within_panel", number - panel * width * extent(along));
  const Expr lines = define("panel_lines", min(extent(across) - panel * width, width));
  const Expr step = define("panel_step", within / lines);
  // Odd panels run backwards, so that each starts among the tiles that the last one left in L2.
  const Expr position = select(equals(panel % 2, 0), step, extent(along) - 1 - step);
  plan.prologue.emplace_back(kernel.at, ir::Let{kernel.block_index[along], cast(kInt32, position)});
  plan.prologue.emplace_back(kernel.at,
                             ir::Let{kernel.block_index[across], cast(kInt32, panel * width + within - step * lines)});
}

}  // namespace tileweave::passes
