#include "passes/schedule/pipelining.h"

#include <algorithm>

#include "analysis/liveness.h"
#include "ir/control.h"
#include "ir/visit.h"

namespace tileweave::passes {

int pipeline_depth(const Stmt& stmt, const Strategy& strategy) {
  const auto* loop = stmt.as<ir::For>();
  if (loop == nullptr || loop->kind != ir::LoopKind::Pipelined || loop->stages <= 0) return 0;
  return std::min(std::max(loop->stages, strategy.min_stages), strategy.max_stages);
}

Buffer tile_loaded_by(const Stmt& stmt) {
  const ir::Effects effects = effects_of(stmt);
  Buffer written;
  bool reads_global = false;
  for (const ir::Access& access : effects.accesses) {
    const Buffer& buffer = access.region.buffer;
    reads_global = reads_global || buffer->scope == Scope::Global;
    if (!access.writes()) continue;
    if (buffer->scope != Scope::Shared || (written && written != buffer)) return {};
    written = buffer;
  }
  return written && reads_global && !effects.opaque && analysis::overwrites(stmt, written) ? written : Buffer();
}

}  // namespace tileweave::passes
