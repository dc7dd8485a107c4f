#include <algorithm>

#include "ir/control.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

/// The temporary that `stmt` fills, if it does that from nothing but fragments that `loop` leaves alone.
Buffer invariant_result(const Stmt& stmt, const Stmt& loop, const CompilationUnit& unit) {
  if (!stmt.is<layout::DistributedLoop>()) return {};
  const std::vector<ir::Access> own = effects_of(stmt).accesses;
  const auto written = std::ranges::find_if(own, &ir::Access::writes);
  if (own.size() != 2 || written == own.end()) return {};
  const Buffer& result = written->region.buffer;
  const Buffer& source = own[written == own.begin() ? 1 : 0].region.buffer;
  if (result->scope != Scope::Shared || !unit.temporaries.contains(result) || source->scope != Scope::Fragment)
    return {};

  std::set<ir::Var> outer = ir::bound_in({loop});
  for (const ir::Var& var : ir::bound_in({stmt})) outer.erase(var);
  const ir::Effects all = effects_of(loop);
  const auto fills = [&](const ir::Access& access) { return access.writes() && access.region.buffer == result; };
  const bool is_invariant = !all.writes(source) && std::ranges::count_if(all.accesses, fills) == 1 &&
                            !ir::mentions({stmt}, [&](const ir::Var& var) { return outer.contains(var); });
  return is_invariant ? result : Buffer();
}

}  // namespace

void hoist_conversions(CompilationUnit& unit, const Setup& setup) {
  if (setup.strategy.frugal) return;
  std::set<Buffer> hoisted;
  unit.kernel.body = ir::rewrite(unit.kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
    if (!stmt.is<ir::For>()) return std::nullopt;
    ir::For loop = *stmt.as<ir::For>();
    Block result;
    std::erase_if(loop.body, [&](const Stmt& nested) {
      const Buffer filled = invariant_result(nested, stmt, unit);
      if (!filled) return false;
      hoisted.insert(filled);
      result.push_back(nested);
      return true;
    });
    if (result.empty()) return std::nullopt;
    result.emplace_back(stmt.location(), std::move(loop));
    return result;
  });
  for (const Buffer& buffer : hoisted) unit.temporaries.erase(buffer);
}

}  // namespace tileweave::passes
