#include <algorithm>

#include "ir/control.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

void refuse_carried_locals(const Block& before, const Block& after, const Location& barrier) {
  const ir::Effects later = effects_of(after);
  for (const ir::Access& access : effects_of(before).accesses) {
    const Buffer& buffer = access.region.buffer;
    if (buffer->scope != Scope::Local || !access.writes() || !later.reads(buffer)) continue;
    throw CompileError(barrier, "an iteration of T.Parallel cannot keep `{}` across T.sync_grid", buffer->name)
        .help("keep the value in a fragment");
  }
}

/// Has `before` store each value that `after` needs in a fragment of the loop's shape, and `after` start by reading it.
void carry_values(const ir::Parallel& loop, Block& before, Block& after, const Location& barrier) {
  const std::vector<Expr> iteration(loop.vars.begin(), loop.vars.end());
  Block stores, loads;
  for (const Stmt& stmt : before) {
    if (analysis::is_loop(stmt)) continue;
    for (const ir::Var& var : bindings_of(stmt)) {
      if (!ir::uses(after, var)) continue;
      if (!std::ranges::all_of(loop.extents, [](const Expr& extent) { return as_int(extent).has_value(); })) {
        throw CompileError(barrier, "only a T.Parallel of constant extents can keep `{}` across T.sync_grid", var->name)
            .help("compute it again after the barrier");
      }
      const Buffer kept =
          ir::make_on_chip_buffer(var->name + "_kept", var->type, Scope::Fragment, constants_of(loop.extents), barrier);
      stores.emplace_back(stmt.location(), ir::Store{kept, iteration, var});
      loads.emplace_back(stmt.location(), ir::Let{var, load(kept, iteration)});
    }
  }
  append(before, stores);
  after.insert(after.begin(), loads.begin(), loads.end());
}

Block split(ir::Parallel loop, const Location& at) {
  const auto barrier = std::ranges::find_if(loop.body, &Stmt::is<ir::SyncGrid>);
  if (barrier == loop.body.end()) return {{at, loop}};
  Block before(loop.body.begin(), barrier), after(barrier + 1, loop.body.end());
  if (std::ranges::any_of(before, analysis::escapes))
    throw CompileError(barrier->location(), "every iteration of T.Parallel must reach T.sync_grid");
  refuse_carried_locals(before, after, barrier->location());
  carry_values(loop, before, after, barrier->location());

  Block result{{at, ir::Parallel{loop.vars, loop.extents, before, loop.vector_width}}, *barrier};
  loop.body = after;
  append(result, ir::with_fresh_bindings(split(loop, at)));
  return result;
}

}  // namespace

void split_at_grid_barriers(CompilationUnit& unit, const Setup& /*setup*/) {
  if (!contains(unit.kernel.body, &Stmt::is<ir::SyncGrid>)) return;
  unit.kernel.body = ir::rewrite(unit.kernel.body, [](const Stmt& stmt) {
    return stmt.is<ir::Parallel>() ? std::optional(split(*stmt.as<ir::Parallel>(), stmt.location())) : std::nullopt;
  });
}

}  // namespace tileweave::passes
