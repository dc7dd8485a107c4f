#include "passes/schedule/pipelining.h"

#include <algorithm>

#include "analysis/liveness.h"
#include "analysis/run_time_sizes.h"
#include "ir/control.h"
#include "ir/visit.h"

namespace tileweave::passes {
namespace {

bool writes_only_collectively(const Stmt& stmt) {
  if (stmt.is_collective() || stmt.is<ir::Let>() || stmt.is<ir::Assume>()) return true;
  bool all = stmt.is<ir::If>() || stmt.is<ir::For>();
  for_each_block(stmt,
                 [&](const Block& nested) { all = all && std::ranges::all_of(nested, writes_only_collectively); });
  return all;
}

}  // namespace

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

std::vector<Buffer> tiles_loaded_by(const Stmt& stmt) {
  if (!writes_only_collectively(stmt)) return {};
  const ir::Effects effects = effects_of(stmt);
  std::vector<Buffer> tiles;
  bool reads_global = false;
  for (const auto& [region, kind, async_proxy, begins, ends] : effects.accesses) {
    const Buffer& buffer = region.buffer;
    reads_global = reads_global || buffer->scope == Scope::Global;
    if (kind == ir::Access::Kind::Read && buffer->scope != Scope::Shared) continue;
    if (kind != ir::Access::Kind::Write || buffer->scope != Scope::Shared || buffer->view_of || !ends ||
        analysis::has_run_time_size(buffer)) {
      return {};
    }
    if (std::ranges::count(tiles, buffer) == 0) tiles.push_back(buffer);
  }
  return reads_global && !effects.opaque && !effects.synchronizes && !effects.jumps ? tiles : std::vector<Buffer>();
}

Stmt part_that_loads(const Buffer& tile, const Stmt& stmt) {
  const Block part = ir::rewrite({stmt}, [&](const Stmt& nested) {
    const bool is_needed = nested.is<ir::Let>() || nested.is<ir::Assume>() || effects_of(nested).writes(tile);
    return is_needed ? std::nullopt : std::optional(Block());
  });
  return with_fresh_bindings(part).front();
}

}  // namespace tileweave::passes
