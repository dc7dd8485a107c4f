#include <algorithm>

#include "analysis/liveness.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "passes/passes.h"

namespace tileweave::passes {

void choose_shared_layouts(CompilationUnit& unit, const Setup& /*setup*/) {
  // Code that has a buffer's address, or sees it in another shape, counts on row-major order.
  const std::set<Buffer> exposed = analysis::exposed_buffers(unit.kernel.body);
  ir::walk(unit.kernel.body, [&](const Stmt& stmt) {
    if (!stmt.is_collective()) return;
    const std::set<Buffer> buffers = ir::buffers_of({stmt});
    const auto is_fragment = [](const Buffer& buffer) { return buffer->scope == Scope::Fragment; };
    if (!stmt.is<ir::Gemm>() && std::ranges::none_of(buffers, is_fragment)) return;
    for (const Buffer& buffer : buffers) {
      if (buffer->scope != Scope::Shared || exposed.contains(storage_of(buffer))) continue;
      if (const auto swizzled = layout::MemoryLayout::swizzled(buffer)) unit.shared_layouts.emplace(buffer, *swizzled);
    }
  });
}

}  // namespace tileweave::passes
