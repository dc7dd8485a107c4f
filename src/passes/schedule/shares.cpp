#include "passes/schedule/shares.h"

#include "ir/control.h"
#include "ir/visit.h"

namespace tileweave::passes {
namespace {

/// Analyses do not look through unsigned values, so to them each index stays a name with a range.
void define(const ir::Var& var, const Expr& value, const Location& at, Block& lets) {
  const ir::Var held = ir::make_var(var->name + "_of_tile", kUInt32);
  lets.emplace_back(at, ir::Let{held, cast(kUInt32, value)});
  lets.emplace_back(at, ir::Let{var, cast(kInt32, held)});
}

/// Defines the kernel's block indices for one tile of pair number `pair`.
Block enter_pair(const ir::Kernel& kernel, int paired, const Expr& pair, const Expr& is_second) {
  Block lets;
  const Expr length = cast(kUInt32, kernel.grid[paired]);
  const Expr step = cast(kUInt32, pair) % (length / 2);
  define(kernel.block_index[paired], select(is_second, step, length - 1 - step), kernel.at, lets);
  Expr rest = cast(kUInt32, pair) / (length / 2);
  for (int axis = 0; axis < 3; ++axis) {
    if (axis == paired) continue;
    define(kernel.block_index[axis], rest % cast(kUInt32, kernel.grid[axis]), kernel.at, lets);
    rest = rest / cast(kUInt32, kernel.grid[axis]);
  }
  return lets;
}

/// Defines the kernel's block indices for tile number `tile`.
Block enter_tile(const CompilationUnit& unit, const Expr& tile) {
  const ir::Kernel& kernel = unit.kernel;
  Block lets;
  Expr rest = cast(kUInt32, tile);
  for (int axis = 0; axis < 3; ++axis) {
    const Expr extent = cast(kUInt32, kernel.grid[axis]);
    define(unit.hardware_block[axis], rest % extent, kernel.at, lets);
    rest = rest / extent;
  }
  for (const Stmt& stmt : unit.prologue) {
    const ir::Let& let = *stmt.as<ir::Let>();
    if (let.var->type == kInt32) {
      define(let.var, let.value, kernel.at, lets);
    } else {
      lets.push_back(stmt);
    }
  }
  return lets;
}

/// The grid of clusters, each of which is two neighbours along `axis`, in the order that suits it.
CompilationUnit as_clusters(CompilationUnit unit, int axis, const Setup& setup) {
  ir::Kernel& kernel = unit.kernel;
  const ir::Var cluster = ir::make_var("cluster_index");
  kernel.body = substitute(kernel.body, {{kernel.block_index[axis], Expr(cluster) * 2}});
  kernel.block_index[axis] = cluster;
  kernel.grid[axis] = kernel.grid[axis] / 2;
  unit.prologue.clear();
  order_blocks(unit, setup);
  return unit;
}

}  // namespace

Block enter_share(const CompilationUnit& unit, std::optional<int> paired, const Expr& share, const Expr& round) {
  return paired ? enter_pair(unit.kernel, *paired, share, equals(round % 2, 1)) : enter_tile(unit, share);
}

Block enter_cluster(const CompilationUnit& unit, int axis, std::optional<int> paired, const Expr& share,
                    const Expr& round, const Setup& setup) {
  const CompilationUnit clusters = as_clusters(unit, axis, setup);
  Block lets = enter_share(clusters, paired, share / 2, round);
  define(unit.kernel.block_index[axis], Expr(clusters.kernel.block_index[axis]) * 2 + share % 2, unit.kernel.at, lets);
  return lets;
}

}  // namespace tileweave::passes
