#include "passes/loop_forms.h"
#include "passes/passes.h"

namespace tileweave::passes {

void expand_copies(KernelPlan& plan, const Setup& setup) {
  bool found = false;
  const auto expand = [&](const ir::Stmt& stmt, const analysis::Site& site) -> std::optional<ir::Block> {
    const auto* copy = stmt.as<ir::Copy>();
    if (copy == nullptr) return stmt.is_collective() ? std::optional(ir::Block{stmt}) : std::nullopt;
    found = true;
    return with_constant_extents(copy_as_loop(*copy, stmt.location(), site), site);
  };
  plan.kernel.body = rewrite(plan.kernel.body, analysis::Site::at_start(plan), expand);
  if (found) distribute_loops(plan, setup);
}

}  // namespace tileweave::passes
