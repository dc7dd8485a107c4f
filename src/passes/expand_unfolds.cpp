#include "ir/unfold.h"
#include "ir/visit.h"
#include "passes/passes.h"

namespace tileweave::passes {

void expand_unfolds(KernelPlan& plan, const Setup& /*setup*/) {
  plan.kernel.body = ir::rewrite(plan.kernel.body, [](const ir::Stmt& stmt) {
    return stmt.is<ir::Unfold>() ? std::optional(stmt.as<ir::Unfold>()->body) : std::nullopt;
  });
}

}  // namespace tileweave::passes
