#include "analysis/liveness.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/passes.h"

namespace tileweave::passes {

void split_lifetimes(CompilationUnit& unit, const Setup& /*setup*/) {
  ir::Block& body = unit.kernel.body;
  // Twins fit only by sharing storage, which the buffers of thread ranges and of hand-synchronised code never do.
  const bool has_ranges = contains(body, [](const ir::Stmt& stmt) { return stmt.is<layout::ThreadScope>(); });
  if (!unit.switches.reuse_shared_memory || !unit.switches.insert_barriers || has_ranges || unit.kernel.cluster ||
      effects_of(body).synchronizes)
    return;
  const std::set<ir::Buffer> exposed = analysis::exposed_buffers(body);
  std::set<ir::Buffer> seen;
  std::map<ir::Buffer, ir::Buffer> twins;
  for (ir::Stmt& stmt : body) {
    for (const ir::Buffer& buffer : ir::buffers_of({stmt})) {
      if (buffer->scope != ir::Scope::Shared || exposed.contains(storage_of(buffer)) || seen.insert(buffer).second)
        continue;
      if (!analysis::overwrites(stmt, buffer)) continue;
      twins[buffer] = make_buffer(*buffer);
      if (unit.shared_layouts.contains(buffer)) unit.shared_layouts.emplace(twins[buffer], unit.memory_layout(buffer));
    }
    if (!twins.empty()) stmt = ir::replace_buffers({stmt}, twins).front();
  }
}

}  // namespace tileweave::passes
