#include "analysis/thread_count.h"

#include <algorithm>
#include <utility>

#include "analysis/liveness.h"
#include "ir/control.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"

namespace tileweave::analysis {
namespace {

/// Whether `stmt` has the first thread, and no other, do something to memory.
bool is_for_first_thread(const ir::Stmt& stmt, const ir::Var& thread) {
  const auto* branch = stmt.as<ir::If>();
  if (branch == nullptr || !equal(branch->condition, equals(thread, 0)) || !branch->otherwise.empty()) return false;
  const ir::Effects effects = effects_of(stmt);
  const auto writes_registers = [](const ir::Access& access) {
    const ir::Scope scope = access.region.buffer->scope;
    return access.writes() && (scope == ir::Scope::Local || scope == ir::Scope::Fragment);
  };
  return !effects.opaque && !effects.synchronizes && !effects.jumps && !has_collective(stmt) &&
         !ir::uses(branch->then, thread) && std::ranges::none_of(effects.accesses, writes_registers);
}

class Survey {
 public:
  explicit Survey(const CompilationUnit& unit) : thread_(unit.thread), threads_(unit.threads().count) {}

  bool passes(const ir::Block& body) {
    return admits(body) && std::ranges::none_of(set_by_iterations_,
                                                [&](const ir::Buffer& local) { return inherited_.contains(local); });
  }

 private:
  bool is_block_barrier(const ir::Stmt& stmt) const {
    const auto* barrier = stmt.as<ir::SyncThreads>();
    return barrier != nullptr && !barrier->arrive_only && !barrier->vote && (!barrier->id || as_int(barrier->id)) &&
           (!barrier->count || is_int(barrier->count, threads_));
  }

  bool admits(const ir::Block& block) {
    return std::ranges::all_of(block, [&](const ir::Stmt& stmt) { return is_block_barrier(stmt) || admits(stmt); });
  }

  bool admits(const ir::Stmt& stmt) {
    const bool is_whole = stmt.is_collective() || is_for_first_thread(stmt, thread_);
    const ir::Stmt own = is_whole ? stmt : without_blocks(stmt);
    const ir::Effects effects = effects_of(own);
    note_locals(own, effects);
    if (is_whole && !stmt.is_collective()) return true;
    if (effects.opaque || effects.synchronizes || stmt.is<ir::Atomic>() || ir::uses({own}, thread_)) return false;
    bool admitted = true;
    if (!is_whole) for_each_block(stmt, [&](const ir::Block& nested) { admitted = admitted && admits(nested); });
    return admitted;
  }

  void note_locals(const ir::Stmt& stmt, const ir::Effects& effects) {
    const auto* loop = stmt.as<ir::Parallel>();
    for (const ir::Access& access : effects.accesses) {
      const ir::Buffer local = storage_of(access.region.buffer);
      if (local->scope != ir::Scope::Local) continue;
      if (access.writes() && stmt.is_collective()) set_by_iterations_.insert(local);
      if (access.reads() && (loop == nullptr || !is_cell(local) || reads_before_storing({stmt}, local)))
        inherited_.insert(local);
    }
  }

  ir::Var thread_;
  int threads_;
  // What a local that is in both holds depends on which iterations its thread has run.
  std::set<ir::Buffer> set_by_iterations_, inherited_;
};

}  // namespace

bool ignores_its_threads(const CompilationUnit& unit) {
  return unit.kernel.threads[0] == unit.kernel.thread_count() && Survey(unit).passes(unit.kernel.body);
}

void set_threads(ir::Kernel& kernel, int threads) {
  if (std::exchange(kernel.threads[0], threads) == threads) return;
  kernel.body = ir::rewrite(kernel.body, [](const ir::Stmt& stmt) {
    return stmt.is<ir::SyncThreads>() ? std::optional(ir::Block{{stmt.location(), ir::SyncThreads{}}}) : std::nullopt;
  });
}

}  // namespace tileweave::analysis
