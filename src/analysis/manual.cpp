#include "analysis/manual.h"

#include <algorithm>

#include "ir/launch_control_ops.h"
#include "ir/manual_ops.h"
#include "ir/row_copy.h"
#include "ir/tensor_memory_ops.h"
#include "ir/thread_ops.h"
#include "ir/tile_ops.h"
#include "ir/unfold.h"
#include "ir/visit.h"

namespace tileweave::analysis {

using ir::Block;
using ir::Buffer;
using ir::Stmt;

namespace {

template <class... Kinds>
bool is_any(const Stmt& stmt) {
  return (stmt.is<Kinds>() || ...);
}

bool loads_tiles(const Stmt& stmt) {
  return ir::contains({stmt}, [](const Stmt& nested) {
    const auto* copy = nested.as<ir::Copy>();
    return nested.is<ir::Unfold>() || (copy != nullptr && copy->src.buffer->scope == ir::Scope::Global);
  });
}

}  // namespace

std::set<Buffer> manually_timed_buffers(const Block& body) {
  std::set<Buffer> found;
  const auto add = [&](const Buffer& buffer) {
    if (buffer->scope == ir::Scope::Shared) found.insert(storage_of(buffer));
  };
  ir::walk(body, [&](const Stmt& stmt) {
    if (const auto* copy = stmt.as<ir::PeerCopy>(); copy != nullptr && !copy->in_bulk) return add(copy->dst.buffer);
    if (!is_any<ir::MbarrierInit, ir::TmaCopy, ir::PeerCopy, ir::AsyncTileCopy, ir::AsyncRunCopy,
                ir::TensorMemoryAllocation, ir::TensorMemoryMove, ir::TensorMemoryGemm, ir::FactorCopy, ir::TmaRowCopy,
                ir::CancelCluster>(stmt))
      return;
    for (const Buffer& buffer : ir::buffers_of({stmt})) add(buffer);
  });
  return found;
}

bool reaches_peer(const Stmt& stmt) {
  if (const auto* op = stmt.as<ir::MbarrierOp>()) return static_cast<bool>(op->block);
  if (const auto* copy = stmt.as<ir::TmaCopy>()) return copy->cluster_mask != 0;
  if (const auto* allocation = stmt.as<ir::TensorMemoryAllocation>()) return allocation->paired && !allocation->address;
  if (const auto* cancel = stmt.as<ir::CancelCluster>()) return cancel->multicast;
  return stmt.is<ir::PeerCopy>();
}

bool synchronizes_beyond_cluster(const Block& block) {
  return contains(block, [](const Stmt& stmt) {
    ir::Effects own;
    stmt.declare_effects(own);
    return own.synchronizes &&
           !is_any<ir::SyncThreads, ir::MbarrierOp, ir::ClusterBarrier, ir::TmaCopy, ir::PeerCopy, ir::CopyGroupOp>(
               stmt);
  });
}

bool admits_producer(const Block& body, const Refusal& refuse) {
  if (contains(body, is_any<ir::RegisterRequest, ir::ExternCall, ir::SyncGrid>))
    return refuse("the kernel asks for registers, calls extern code or has a grid barrier");
  if (contains(body, is_any<ir::TensorMemoryAllocation, ir::CancelCluster>))
    return refuse("the kernel uses tensor memory or cluster launch control");
  if (synchronizes_beyond_cluster(body) && contains(body, is_any<ir::ClusterBarrier>))
    return refuse("the kernel has cluster barriers, and waits or signals beyond its cluster");
  for (auto stmt = body.begin(); stmt != body.end(); ++stmt) {
    if (!ir::contains({*stmt}, is_any<ir::ClusterBarrier>)) continue;
    const bool among_loads = std::any_of(body.begin(), stmt, loads_tiles) && std::any_of(stmt, body.end(), loads_tiles);
    if (!stmt->is<ir::ClusterBarrier>() || among_loads)
      return refuse("a cluster barrier is nested, or stands between loads");
  }
  return true;
}

}  // namespace tileweave::analysis
