#include <algorithm>
#include <set>

#include "analysis/liveness.h"
#include "analysis/manual.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

Block without_dead_copies(const Block& block, const std::set<Buffer>& observable) {
  Block result;
  std::set<Buffer> dead;  // Overwritten further on, before anything reads them.
  for (auto stmt = block.rbegin(); stmt != block.rend(); ++stmt) {
    const auto* copy = stmt->as<ir::Copy>();
    if (copy != nullptr && dead.contains(copy->dst.buffer)) continue;
    const ir::Effects effects = effects_of(*stmt);
    if (effects.synchronizes || effects.opaque || effects.jumps) dead.clear();
    for (const ir::Access& access : effects.accesses) dead.erase(access.region.buffer);
    if (copy != nullptr && copy->dst.buffer->scope == Scope::Shared &&
        !observable.contains(storage_of(copy->dst.buffer)) && analysis::overwrites(*stmt, copy->dst.buffer)) {
      dead.insert(copy->dst.buffer);
    }
    // The threads outside a range may read at any time.
    const bool is_leaf = stmt->is_collective() || stmt->is<layout::ThreadScope>();
    result.push_back(is_leaf ? *stmt : map_blocks(*stmt, [&](const Block& nested) {
      return without_dead_copies(nested, observable);
    }));
  }
  std::ranges::reverse(result);
  return result;
}

}  // namespace

void drop_dead_copies(CompilationUnit& unit, const Setup& /*setup*/) {
  Block& body = unit.kernel.body;
  std::set<Buffer> observable = analysis::exposed_buffers(body);
  observable.merge(analysis::manually_timed_buffers(body));
  body = without_dead_copies(body, observable);
}

}  // namespace tileweave::passes
