#include "passes/sync/partial_waits.h"

#include <algorithm>

#include "analysis/site.h"
#include "ir/channel.h"
#include "ir/control.h"
#include "ir/manual_ops.h"
#include "ir/remote_ops.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"

namespace tileweave::passes {
namespace {

using ir::Block;
using ir::Stmt;

bool is_role_barrier(const Stmt& stmt) { return stmt.is<ir::RoleBarrier>(); }

class RoleBarrierCounter {
 public:
  explicit RoleBarrierCounter(const analysis::Variance& variance) : variance_(variance) {}

  bool blocks_a_signal(const Block& body) {
    advance(body, kNobodyWaits);
    return found_;
  }

 private:
  /// The state is the number of barriers since some threads began to wait.
  static constexpr int kNobodyWaits = -1, kAllHeld = 2;

  int advance(const Block& block, int barriers) {
    for (const Stmt& stmt : block) barriers = advance(stmt, barriers);
    return barriers;
  }

  int advance(const Stmt& stmt, int barriers) {
    if (is_role_barrier(stmt)) return barriers == kNobodyWaits ? barriers : std::min(barriers + 1, kAllHeld);
    if (analysis::is_loop(stmt) && !variance_.diverges(stmt)) {
      for (int before = kNobodyWaits - 1; before != barriers;) {
        before = barriers;
        for_each_block(stmt, [&](const Block& body) { barriers = std::max(barriers, advance(body, before)); });
      }
      return gathers_threads(stmt) && !some_threads_wait(stmt, variance_) ? kNobodyWaits : barriers;
    }
    if (stmt.is<ir::If>() && !variance_.diverges(stmt)) {
      int most = kNobodyWaits;
      for_each_block(stmt, [&](const Block& arm) { most = std::max(most, advance(arm, barriers)); });
      return most;
    }
    if (gathers_threads(stmt)) return kNobodyWaits;
    found_ = found_ || (barriers == kAllHeld && ir::contains({stmt}, ir::sends_signal));
    return some_threads_wait(stmt, variance_) ? std::max(barriers, 0) : barriers;
  }

  const analysis::Variance& variance_;
  bool found_ = false;
};

}  // namespace

bool some_threads_wait(const Stmt& stmt, const analysis::Variance& among_threads) {
  return ir::contains({stmt}, ir::receives_signal) && ir::contains({stmt}, [&](const Stmt& nested) {
           return among_threads.diverges(nested) && ir::contains({nested}, ir::receives_signal);
         });
}

bool synchronizes_with_others(const Stmt& stmt, layout::ThreadRange threads) {
  if (const auto* sync = stmt.as<ir::SyncThreads>()) return !sync->count || !is_int(sync->count, threads.count);
  if (const auto* loop = stmt.as<ir::While>()) {
    const ir::Effects effects = effects_of(stmt);
    const auto is_polled = [&](const ir::Expr& part) {
      return part->buffer && (part->buffer->scope == ir::Scope::Shared || part->buffer->scope == ir::Scope::Global) &&
             !effects.writes(part->buffer);
    };
    return contains(loop->condition, is_polled);
  }
  ir::Effects own;
  stmt.declare_effects(own);
  // These wait for the hardware, another grid or the producer, and never for a thread of the author's.
  return own.synchronizes && !stmt.is<ir::CopyGroupOp>() && !stmt.is<ir::LaunchDependency>() && !is_role_barrier(stmt);
}

bool never_waits(const Stmt& stmt) {
  if (const auto* atomic = stmt.as<ir::Atomic>()) return !atomic->result;
  if (const auto* call = stmt.as<ir::ExternCall>()) return call->result && effects_of(stmt).accesses.empty();
  return stmt.is<ir::Fence>();
}

bool gathers_threads(const Stmt& stmt) {
  return ir::contains({stmt}, [](const Stmt& nested) {
    return nested.is<ir::SyncThreads>() || (nested.is_collective() && !is_role_barrier(nested));
  });
}

bool role_barriers_block_a_signal(const Block& body, const analysis::Variance& among_threads) {
  return RoleBarrierCounter(among_threads).blocks_a_signal(body);
}

}  // namespace tileweave::passes
