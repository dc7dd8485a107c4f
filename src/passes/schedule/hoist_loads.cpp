#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/liveness.h"
#include "analysis/manual.h"
#include "ir/control.h"
#include "ir/thread_ops.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/passes.h"
#include "passes/schedule/landing.h"
#include "passes/small_grids.h"
#include "target/occupancy.h"

/// The CUDA compiler keeps a load below every barrier that precedes it, so each that follows a reduction or a gemm
/// waits for memory all over again.
namespace tileweave::passes {
namespace {

/// The buffer that `stmt` fills from tensors, if it does nothing else.
Buffer destination_of(const Stmt& stmt) {
  if (!stmt.is<ir::Copy>() && !stmt.is<layout::DistributedLoop>()) return {};
  const ir::Effects effects = effects_of(stmt);
  Buffer filled;
  bool loads = false;
  for (const ir::Access& access : effects.accesses) {
    const Buffer& buffer = access.region.buffer;
    if ((buffer->scope == Scope::Global) == access.writes() || (access.writes() && filled && filled != buffer))
      return {};
    loads = loads || !access.writes();
    if (access.writes()) filled = buffer;
  }
  return loads && filled && !effects.opaque && analysis::overwrites(stmt, filled) ? filled : Buffer();
}

bool may_affect_memory(const Stmt& stmt) {
  ir::Effects own;
  stmt.declare_effects(own);
  const auto* exchange = stmt.as<ir::WarpExchange>();
  return own.opaque && (exchange == nullptr || exchange->kind == ir::WarpExchange::Kind::Sync);
}

/// Gives loops of their own to the loads that follow a reduction or a gemm.
void land_late_loads(CompilationUnit& unit, int64_t room) {
  const ir::Effects effects = analysis::summary_of(unit.kernel.body);
  Lander lander(unit, 0, room, [&](const Expr& access, const Stmt& /*user*/) {
    return !analysis::may_be_written(access->buffer, effects, unit.kernel);
  });
  bool is_late = false;
  unit.kernel.body = rewrite(unit.kernel.body, Site::at_start(unit), [&](const Stmt& stmt, const Site& site) {
    const bool lands = is_late && stmt.is<layout::DistributedLoop>() && !destination_of(stmt);
    const ir::Effects own = effects_of(stmt);
    is_late = is_late || own.opaque || own.computes_asynchronously ||
              !analysis::restricted_to(Scope::Shared, own).accesses.empty();
    return std::optional(lands ? lander.land(stmt, site) : Block{stmt});
  });
}

class Hoister {
 public:
  Hoister(const CompilationUnit& unit, std::set<Scope> scopes)
      : unit_(unit), scopes_(std::move(scopes)), fixed_(analysis::exposed_buffers(unit.kernel.body)) {
    fixed_.merge(analysis::manually_timed_buffers(unit.kernel.body));
  }

  Block hoist(const Block& block) const {
    Block result;
    for (const Stmt& stmt : block) {
      const Buffer filled = destination_of(stmt);
      if (filled && scopes_.contains(filled->scope) && !fixed_.contains(storage_of(filled))) {
        insert_early(stmt, result);
      } else {
        result.push_back(stmt.is<ir::If>() ? map_blocks(stmt, [&](const Block& arm) { return hoist(arm); }) : stmt);
      }
    }
    return result;
  }

 private:
  /// Puts `load`, with the names that it needs, just after the last statement that it cannot pass, or the last load.
  void insert_early(const Stmt& load, Block& block) const {
    constexpr size_t kFurthest = 64;
    const ir::Effects effects = effects_of(load);
    Block moved{load};
    Block passed;
    for (; !block.empty() && passed.size() < kFurthest; block.pop_back()) {
      const Stmt& last = block.back();
      const ir::Effects other = effects_of(last);
      const bool is_needed =
          std::ranges::any_of(bindings_of(last), [&](const ir::Var& var) { return uses(moved, var); });
      if (is_needed && last.is<ir::Let>() && other.accesses.empty()) {
        moved.insert(moved.begin(), last);
        continue;
      }
      if (is_needed || last.is<ir::Assume>() || (other.opaque && contains({last}, may_affect_memory)) ||
          analysis::interfere(effects, other, unit_.kernel) || destination_of(last) || contains({last}, is_tile_loop)) {
        break;
      }
      passed.push_back(last);
    }
    append(block, moved);
    block.insert(block.end(), passed.rbegin(), passed.rend());
  }

  /// It takes far longer than a load, and has its own uses for registers and shared memory.
  static bool is_tile_loop(const Stmt& stmt) { return analysis::is_loop(stmt) && has_collective(stmt); }

  const CompilationUnit& unit_;
  std::set<Scope> scopes_;
  std::set<Buffer> fixed_;
};

}  // namespace

void hoist_loads(CompilationUnit& unit, const Setup& setup) {
  if (setup.strategy.frugal || !setup.strategy.overlap_products || !unit.switches.insert_barriers ||
      unit.producer_threads > 0)
    return;
  const target::Tuning& tuning = setup.target.tuning;
  // Longer lives cost occupancy, which a grid that leaves SMs idle has no use for.
  const bool is_small = is_small_grid(unit.kernel, tuning);
  if (is_small && unit.rings.empty()) unit.kernel.body = Hoister(unit, {Scope::Shared}).hoist(unit.kernel.body);
  const int64_t held = analysis::estimate_registers(unit);
  const int64_t all = registers_at_launch(setup.target.limits, unit.threads().count, 1) - 2 * tuning.register_margin;
  const int64_t most = std::max(held, is_small ? all : std::min(all, tuning.free_registers));
  const Block kept = unit.kernel.body;
  for (const int64_t room : {(most - held) * 4, int64_t{0}}) {
    if (room > 0) land_late_loads(unit, room);
    unit.kernel.body = Hoister(unit, {Scope::Fragment}).hoist(unit.kernel.body);
    if (analysis::estimate_registers(unit) <= most) return;
    unit.kernel.body = kept;
  }
}

}  // namespace tileweave::passes
