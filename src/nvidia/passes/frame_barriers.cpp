#include <algorithm>

#include "analysis/manual.h"
#include "ir/control.h"
#include "ir/manual_ops.h"
#include "ir/remote_ops.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "nvidia/passes/passes.h"

namespace tileweave::nvidia {
namespace {

using ir::ClusterBarrier;
using ir::MbarrierOp;

void check_remote_copies(const ir::Kernel& kernel, const target::Target& target) {
  if (target.has.unmapped_tma_bases) return;
  ir::walk(kernel.body, [&](const Stmt& stmt) {
    const auto* copy = stmt.as<ir::TmaCopy>();
    if (copy == nullptr || !peer_family((copy->is_store() ? copy->dst : copy->src).buffer)) return;
    throw CompileError(stmt.location(), "TMA cannot reach another rank's tensor on {}", target.arch).help("use T.copy");
  });
}

void check_target(const ir::Kernel& kernel, const target::Target& target) {
  if (target.has.tma) return check_remote_copies(kernel, target);
  const auto refuse = [&](const Location& at, std::string_view what) {
    return CompileError(at, "{} needs sm_90 or later, and the target is {}", what, target.arch);
  };
  if (kernel.cluster) throw refuse(kernel.at, "a cluster");
  ir::walk(kernel.body, [&](const Stmt& stmt) {
    const auto* op = stmt.as<MbarrierOp>();
    const bool counts_bytes = op != nullptr && op->operand && op->kind != MbarrierOp::Kind::Wait;
    const auto* group = stmt.as<ir::CopyGroupOp>();
    const bool awaits_stores = group != nullptr && group->kind >= ir::CopyGroupOp::Kind::AwaitStoreReads;
    if (counts_bytes || awaits_stores || stmt.is<ir::TmaCopy>()) throw refuse(stmt.location(), "TMA");
  });
}

/// Takes the initialisations out of the body.
Block hoist_initializations(Block& body) {
  Block hoisted;
  std::set<Buffer> declared;
  body = ir::rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
    if (const auto* init = stmt.as<ir::MbarrierInit>()) {
      if (declared.insert(init->barriers).second) hoisted.push_back(stmt);
      return Block();
    }
    const auto* op = stmt.as<MbarrierOp>();
    const auto* copy = stmt.as<ir::PeerCopy>();
    const Buffer used = op != nullptr ? op->barrier.buffer : copy != nullptr ? copy->barrier.buffer : Buffer();
    if (!used || declared.contains(used)) return std::nullopt;
    throw CompileError(stmt.location(), "`{}` is not a barrier", used->name).help("make it with T.alloc_barrier");
  });
  return hoisted;
}

/// Whether the author's last word on the cluster is a barrier that every access to a peer comes before.
bool ends_in_cluster_sync(const Block& body) {
  const auto is_traffic = [](const Stmt& stmt) { return analysis::reaches_peer(stmt) || stmt.is<MbarrierOp>(); };
  for (auto stmt = body.rbegin(); stmt != body.rend() && !ir::contains({*stmt}, is_traffic); ++stmt) {
    if (stmt->is<ClusterBarrier>() && stmt->as<ClusterBarrier>()->kind == ClusterBarrier::Kind::Sync) return true;
  }
  return false;
}

/// A block's shared memory exists only while the block does, so none may be early, and none may leave early.
void keep_cluster_together(Block& body, const Location& at) {
  ir::walk(body, [](const Stmt& stmt) {
    if (!is_return(stmt)) return;
    throw CompileError(stmt.location(), "a thread cannot return early while blocks use each other's shared memory")
        .help("put the rest of the kernel under an `if`");
  });
  if (!ends_in_cluster_sync(body)) body.emplace_back(at, ClusterBarrier{ClusterBarrier::Kind::Sync});
  // The wait comes as late as it can, so that work of the block's own hides it.
  const auto first = std::ranges::find_if(body, [](const Stmt& stmt) { return effects_of(stmt).synchronizes; });
  body.insert(first, Stmt(at, ClusterBarrier{ClusterBarrier::Kind::Wait}));
  body.insert(body.begin(), Stmt(at, ClusterBarrier{ClusterBarrier::Kind::ArriveRelaxed}));
}

}  // namespace

void frame_barriers(CompilationUnit& unit, const Setup& setup) {
  check_target(unit.kernel, setup.target);
  Block& body = unit.kernel.body;
  const Location& at = unit.kernel.at;
  const Block initializations = hoist_initializations(body);
  if (contains(body, analysis::reaches_peer)) {
    keep_cluster_together(body, at);
  } else if (!initializations.empty()) {
    body.insert(body.begin(), Stmt(at, ir::SyncThreads{}));
  }
  if (!initializations.empty()) body.insert(body.begin(), Stmt(at, ir::If{equals(unit.thread, 0), initializations}));

  const auto is_store = [](const Stmt& stmt) { return stmt.is<ir::TmaCopy>() && stmt.as<ir::TmaCopy>()->is_store(); };
  if (contains(body, is_store)) body.emplace_back(at, ir::CopyGroupOp{ir::CopyGroupOp::Kind::AwaitStoreReads});
}

}  // namespace tileweave::nvidia
