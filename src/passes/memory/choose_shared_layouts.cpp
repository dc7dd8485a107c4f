#include <algorithm>

#include "analysis/liveness.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "passes/passes.h"

namespace tileweave::passes {

void choose_shared_layouts(CompilationUnit& unit, const Setup& /*setup*/) {
  // Code that has a buffer's address, or sees it in another shape, counts on row-major order.
  const std::set<ir::Buffer> exposed = analysis::exposed_buffers(unit.kernel.body);
  ir::walk(unit.kernel.body, [&](const ir::Stmt& stmt) {
    if (!stmt.is_collective()) return;
    const std::set<ir::Buffer> buffers = ir::buffers_of({stmt});
    const auto is_fragment = [](const ir::Buffer& buffer) { return buffer->scope == ir::Scope::Fragment; };
    if (!stmt.is<ir::Gemm>() && std::none_of(buffers.begin(), buffers.end(), is_fragment)) return;
    for (const ir::Buffer& buffer : buffers) {
      if (buffer->scope != ir::Scope::Shared || exposed.contains(storage_of(buffer))) continue;
      if (const auto swizzled = layout::MemoryLayout::swizzled(buffer)) unit.shared_layouts.emplace(buffer, *swizzled);
    }
  });
}

}  // namespace tileweave::passes
