#include "analysis/dependence.h"
#include "analysis/manual.h"
#include "ir/control.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "nvidia/passes/passes.h"
#include "passes/small_grids.h"

namespace tileweave::nvidia {
namespace {

using ir::LaunchDependency;

bool is_kind(const Stmt& stmt, LaunchDependency::Kind kind) {
  return stmt.is<LaunchDependency>() && stmt.as<LaunchDependency>()->kind == kind;
}
bool is_wait(const Stmt& stmt) { return is_kind(stmt, LaunchDependency::Kind::Wait); }
bool is_release(const Stmt& stmt) { return is_kind(stmt, LaunchDependency::Kind::Release); }

/// Whether the next kernel's blocks may come in at once. They then wait in room that they keep from others, and are
/// dealt unevenly, so that pays only beside a producer whose grid is all resident.
bool has_room_for_next(const CompilationUnit& unit, const target::Tuning& tuning) {
  const Block& body = unit.kernel.body;
  // They could also take the room of a kernel on another stream, for which this one is waiting.
  if (analysis::synchronizes_beyond_cluster(body) || contains(body, &Stmt::is<ir::While>)) return false;
  // Waiting clusters take the places where a whole one fits, and crowd into few groups of SMs.
  if (unit.kernel.cluster && !unit.workers) return false;
  return unit.producer_threads > 0 && (unit.workers || passes::is_small_grid(unit.kernel, tuning));
}

}  // namespace

void chain_launches(CompilationUnit& unit, const Setup& setup) {
  Block& body = unit.kernel.body;
  if (!setup.target.has.tma || !unit.switches.dependent_launch || contains(body, is_wait) ||
      contains(body, &Stmt::is<ir::SyncGrid>)) {
    return;
  }
  Block start{{unit.kernel.at, LaunchDependency{LaunchDependency::Kind::Wait}}};
  if (has_room_for_next(unit, setup.target.tuning) && !contains(body, is_release))
    start.emplace_back(unit.kernel.at, LaunchDependency{LaunchDependency::Kind::Release});
  body.insert(body.begin(), start.begin(), start.end());
}

}  // namespace tileweave::nvidia
