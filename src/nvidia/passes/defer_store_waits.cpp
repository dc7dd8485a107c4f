#include <algorithm>

#include "ir/control.h"
#include "ir/visit.h"
#include "nvidia/ops/machine_ops.h"
#include "nvidia/passes/passes.h"

namespace tileweave::nvidia {
namespace {

using ir::Block;
using ir::Stmt;

/// A barrier precedes such a statement anyway, and can publish the end of a wait as well.
bool overwrites_shared_memory(const Stmt& stmt) {
  const ir::Effects effects = effects_of(stmt);
  return stmt.is_collective() &&
         std::any_of(effects.accesses.begin(), effects.accesses.end(), [](const ir::Access& access) {
           return access.writes() && access.begins && access.region.buffer->scope == ir::Scope::Shared;
         });
}

/// Moves the waits of `body` into the next trip, and returns those that must then follow the last.
Block defer(Block& body, CompilationUnit& unit) {
  Block last_waits;
  for (auto position = body.begin(); position != body.end(); ++position) {
    const auto* wait = position->as<TmaStoreWait>();
    if (wait == nullptr || wait->for_writes) continue;
    const ir::Buffer source = wait->source;
    if (effects_of(Block(position + 1, body.end())).touches(source)) continue;
    const auto needed = std::find_if(body.begin(), position, [&](const Stmt& stmt) {
      return effects_of(stmt).touches(source) || overwrites_shared_memory(stmt);
    });
    unit.temporaries.erase(source);
    last_waits.push_back(*position);
    std::rotate(needed, position, position + 1);
  }
  return last_waits;
}

}  // namespace

void defer_store_waits(CompilationUnit& unit, const Setup& /*setup*/) {
  unit.kernel.body = ir::rewrite(unit.kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto is_wait = [](const Stmt& nested) { return nested.is<TmaStoreWait>(); };
    const auto* original = stmt.as<ir::For>();
    if (original == nullptr || std::none_of(original->body.begin(), original->body.end(), is_wait) ||
        effects_of(stmt).jumps)
      return std::nullopt;
    ir::For loop = *original;
    Block result = defer(loop.body, unit);
    result.insert(result.begin(), {stmt.location(), loop});
    return result;
  });
}

}  // namespace tileweave::nvidia
