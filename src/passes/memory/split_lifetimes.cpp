#include "analysis/liveness.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/passes.h"

namespace tileweave::passes {

void split_lifetimes(CompilationUnit& unit, const Setup& /*setup*/) {
  Block& body = unit.kernel.body;
  // The new buffers fit only by sharing storage, which the buffers of thread ranges and of hand-synchronised code never
  // do.
  const bool has_ranges = contains(body, &Stmt::is<layout::ThreadScope>);
  if (!unit.switches.reuse_shared_memory || !unit.switches.insert_barriers || has_ranges || unit.kernel.cluster ||
      effects_of(body).synchronizes)
    return;
  const std::set<Buffer> exposed = analysis::exposed_buffers(body);
  std::set<Buffer> seen;
  std::map<Buffer, Buffer> renamed;
  for (Stmt& stmt : body) {
    for (const Buffer& buffer : ir::buffers_of({stmt})) {
      if (buffer->scope != Scope::Shared || exposed.contains(storage_of(buffer)) || seen.insert(buffer).second)
        continue;
      if (!analysis::overwrites(stmt, buffer)) continue;
      renamed[buffer] = make_buffer(*buffer);
      if (unit.shared_layouts.contains(buffer))
        unit.shared_layouts.emplace(renamed[buffer], unit.memory_layout(buffer));
    }
    if (!renamed.empty()) stmt = ir::replace_buffers({stmt}, renamed).front();
  }
}

}  // namespace tileweave::passes
