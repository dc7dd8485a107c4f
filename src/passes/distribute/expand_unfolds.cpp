#include "ir/unfold.h"
#include "ir/visit.h"
#include "passes/passes.h"

namespace tileweave::passes {

void expand_unfolds(CompilationUnit& unit, const Setup& /*setup*/) {
  unit.kernel.body = ir::rewrite(unit.kernel.body, [](const Stmt& stmt) {
    return stmt.is<ir::Unfold>() ? std::optional(stmt.as<ir::Unfold>()->body) : std::nullopt;
  });
}

}  // namespace tileweave::passes
