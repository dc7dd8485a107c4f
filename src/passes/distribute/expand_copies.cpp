#include "passes/distribute/loop_forms.h"
#include "passes/passes.h"

namespace tileweave::passes {

void expand_copies(CompilationUnit& unit, const Setup& setup) {
  bool found = false;
  const auto expand = [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
    const auto* copy = stmt.as<ir::Copy>();
    if (copy == nullptr) return stmt.is_collective() ? std::optional(Block{stmt}) : std::nullopt;
    found = true;
    return with_constant_extents(copy_as_loop(*copy, stmt.location(), site), site);
  };
  unit.kernel.body = rewrite(unit.kernel.body, Site::at_start(unit), expand);
  if (found) distribute_loops(unit, setup);
}

}  // namespace tileweave::passes
