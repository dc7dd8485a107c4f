#include <algorithm>

#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "passes/passes.h"

namespace tileweave::passes {

void drop_leading_wait(CompilationUnit& unit, const Setup& /*setup*/) {
  Block& body = unit.kernel.body;
  const auto first = std::ranges::find_if(body, [](const Stmt& stmt) {
    const ir::Effects effects = effects_of(stmt);
    const auto is_global = [](const ir::Access& access) { return access.region.buffer->scope == Scope::Global; };
    return effects.synchronizes || effects.opaque || std::ranges::any_of(effects.accesses, is_global);
  });
  const auto* dependency = first == body.end() ? nullptr : first->as<ir::LaunchDependency>();
  if (dependency != nullptr && dependency->kind == ir::LaunchDependency::Kind::Wait) body.erase(first);
}

}  // namespace tileweave::passes
