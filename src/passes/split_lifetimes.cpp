#include "analysis/liveness.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/passes.h"

namespace tileweave::passes {

void split_lifetimes(KernelPlan& plan, const Setup& /*setup*/) {
  ir::Block& body = plan.kernel.body;
  // Twins fit only by sharing storage, which the buffers of thread ranges and of hand-synchronised code never do.
  const bool has_ranges = contains(body, [](const ir::Stmt& stmt) { return stmt.is<layout::ThreadScope>(); });
  if (!plan.switches.reuse_shared_memory || !plan.switches.insert_barriers || has_ranges || plan.kernel.cluster ||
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
      if (plan.shared_layouts.contains(buffer)) plan.shared_layouts.emplace(twins[buffer], plan.memory_layout(buffer));
    }
    if (!twins.empty()) stmt = ir::replace_buffers({stmt}, twins).front();
  }
}

}  // namespace tileweave::passes
