#include "ir/async_ops.h"
#include "ir/visit.h"
#include "passes/distribute/loop_forms.h"
#include "passes/passes.h"

namespace tileweave::passes {

void expand_copies(CompilationUnit& unit, const Setup& setup) {
  unit.kernel.body = ir::rewrite(unit.kernel.body, [](const Stmt& stmt) {
    return stmt.is<ir::AssembleTile>() ? std::optional(stmt.as<ir::AssembleTile>()->body) : std::nullopt;
  });
  if (!contains(unit.kernel.body, &Stmt::is<ir::Copy>)) return;
  const auto expand = [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
    const auto* copy = stmt.as<ir::Copy>();
    if (copy == nullptr) return stmt.is_collective() ? std::optional(Block{stmt}) : std::nullopt;
    return with_constant_extents(copy_as_loop(*copy, stmt.location(), site), site);
  };
  unit.kernel.body = rewrite(unit.kernel.body, Site::at_start(unit), expand);
  distribute_loops(unit, setup);
}

}  // namespace tileweave::passes
