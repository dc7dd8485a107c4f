#include <algorithm>

#include "ir/channel.h"
#include "passes/schedule/shares.h"

namespace tileweave::passes {

void cluster_pairs(CompilationUnit& unit, const Setup& setup) {
  ir::Kernel& kernel = unit.kernel;
  const auto split = std::ranges::find_if(kernel.body, &Stmt::is<ir::Roles>);
  const std::optional<int> axis = split != kernel.body.end() ? split->as<ir::Roles>()->paired_axis : std::nullopt;
  if (!axis || kernel.cluster) return;
  const ir::Var block = ir::make_var("block");
  unit.prologue = enter_cluster(unit, *axis, std::nullopt, block, {}, setup);
  unit.hardware_block = {block};
  kernel.grid = {cast(kInt32, kernel.grid[0]) * cast(kInt32, kernel.grid[1]) * cast(kInt32, kernel.grid[2]), 1, 1};
  kernel.cluster = {2, 1, 1};
}

}  // namespace tileweave::passes
