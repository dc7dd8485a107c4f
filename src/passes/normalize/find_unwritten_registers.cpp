#include <algorithm>

#include "analysis/liveness.h"
#include "ir/control.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

bool is_in_registers(const Buffer& buffer) { return buffer->scope == Scope::Fragment || buffer->scope == Scope::Local; }

/// Whether `stmt` is a loop such as `for i in range(8): x[i] = ...`, over all of `x`.
bool fills_array(const Stmt& stmt, const Buffer& array) {
  const auto* loop = stmt.as<ir::For>();
  if (loop == nullptr || array->rank() != 1 || !equal(loop->extent, array->shape[0]) || effects_of(stmt).jumps)
    return false;
  return std::ranges::any_of(loop->body, [&](const Stmt& nested) {
    const auto* store = nested.as<ir::Store>();
    return store != nullptr && store->buffer == array && store->indices[0]->var == loop->var;
  });
}

/// `written` are the storages of which every element is sure to hold a value.
void scan(const Block& block, std::set<Buffer>& written, CompilationUnit& unit) {
  for (const Stmt& stmt : block) {
    for (const ir::Access& access : effects_of(without_blocks(stmt)).accesses) {
      const Buffer& storage = storage_of(access.region.buffer);
      if (access.reads() && is_in_registers(storage) && !written.contains(storage) &&
          !unit.temporaries.contains(storage))
        unit.unwritten.insert(storage);
    }
    std::vector<std::set<Buffer>> outcomes;
    for_each_block(stmt, [&](const Block& nested) { scan(nested, outcomes.emplace_back(written), unit); });
    if (stmt.is<ir::If>())
      std::ranges::copy_if(outcomes[0], std::inserter(written, written.end()),
                           [&](const Buffer& buffer) { return outcomes[1].contains(buffer); });
    for (const Buffer& buffer : ir::buffers_of({stmt})) {
      if (!is_in_registers(buffer) || written.contains(storage_of(buffer))) continue;
      const auto* store = stmt.as<ir::Store>();
      const bool sets_cell = store != nullptr && store->buffer == buffer && analysis::is_cell(buffer);
      const bool sets_tile = buffer->scope == Scope::Fragment && analysis::overwrites(stmt, buffer);
      if (sets_cell || sets_tile || fills_array(stmt, buffer)) written.insert(storage_of(buffer));
    }
  }
}

void find_uncleared(CompilationUnit& unit) {
  std::set<Buffer> used;
  ir::walk(unit.kernel.body, [&](const Stmt& stmt) {
    const auto* gemm = stmt.as<ir::Gemm>();
    // A call that is given an address may well only write to it.
    const bool may_only_write =
        gemm != nullptr ? !is_int(gemm->clear, 0) : !stmt.is<ir::Store>() && !stmt.is_collective();
    const ir::Effects effects = effects_of(without_blocks(stmt));
    for (const ir::Access& access : effects.accesses) {
      const Buffer& buffer = access.region.buffer;
      const Buffer& storage = storage_of(buffer);
      if (!used.insert(storage).second || !unit.unwritten.contains(storage) || may_only_write) continue;
      if (effects.reads(buffer) && effects.writes(buffer)) unit.uncleared.insert(storage);
    }
  });
}

}  // namespace

void find_unwritten_registers(CompilationUnit& unit, const Setup& /*setup*/) {
  std::set<Buffer> written;
  scan(unit.kernel.body, written, unit);
  if (!unit.unwritten.empty()) find_uncleared(unit);
}

}  // namespace tileweave::passes
