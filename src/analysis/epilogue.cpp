#include "analysis/epilogue.h"

#include <algorithm>

#include "analysis/liveness.h"
#include "analysis/manual.h"
#include "ir/channel.h"
#include "ir/control.h"
#include "ir/manual_ops.h"
#include "ir/tensor_memory_ops.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"

namespace tileweave::analysis {
namespace {

using ir::Block;
using ir::Buffer;
using ir::Stmt;

/// No barrier can go between the two halves of a cluster's.
bool precedes_epilogue(const Stmt& stmt) {
  const auto* cluster = stmt.as<ir::ClusterBarrier>();
  return stmt.is<ir::MbarrierOp>() || stmt.is<ir::TensorMemoryGemm>() ||
         (cluster != nullptr && cluster->kind != ir::ClusterBarrier::Kind::Sync);
}

std::set<Buffer> shared_storages(const Block& block) {
  std::set<Buffer> found;
  for (const Buffer& buffer : ir::buffers_of(block)) {
    if (buffer->scope == ir::Scope::Shared) found.insert(storage_of(buffer));
  }
  return found;
}

/// The operands of gemms, but for those that something may still be using which no mbarrier tells of.
std::set<Buffer> awaited_operands(const Block& block) {
  std::set<Buffer> operands, unawaited;
  ir::walk(block, [&](const Stmt& stmt) {
    if (const auto* gemm = stmt.as<ir::TensorMemoryGemm>()) {
      if (!gemm->a_address) operands.insert(storage_of(gemm->a.buffer));
      operands.insert(storage_of(gemm->b.buffer));
      return;
    }
    if (stmt.is<ir::AsyncTileCopy>() || stmt.is<ir::AsyncRunCopy>() || stmt.is<ir::PeerCopy>())
      unawaited.merge(shared_storages({stmt}));
    for (const ir::Access& access : effects_of(without_blocks(stmt)).accesses) {
      if (!access.ends && access.reads()) unawaited.insert(storage_of(access.region.buffer));
    }
  });
  std::erase_if(operands, [&](const Buffer& buffer) { return unawaited.contains(buffer); });
  return operands;
}

}  // namespace

std::optional<Epilogue> find_epilogue(const Block& body) {
  const auto start = std::find_if(body.rbegin(), body.rend(), [](const Stmt& stmt) {
                       return contains({stmt}, precedes_epilogue);
                     }).base();
  const Block before(body.begin(), start);
  if (start == body.end() || contains(before, ir::is_return) || contains(body, &Stmt::is<ir::Roles>))
    return std::nullopt;

  std::set<Buffer> operands = awaited_operands(before), own = shared_storages({start, body.end()});
  const std::set<Buffer> earlier = shared_storages(before), addressed = addressed_buffers(body);
  std::erase_if(operands, [&](const Buffer& buffer) { return own.contains(buffer) || addressed.contains(buffer); });
  std::erase_if(own, [&](const Buffer& buffer) { return earlier.contains(buffer) || addressed.contains(buffer); });
  if (operands.empty()) return std::nullopt;
  const Location& at = start->location();
  const Stmt barrier = contains(body, reaches_peer) ? Stmt(at, ir::ClusterBarrier{}) : Stmt(at, ir::SyncThreads{});
  return Epilogue{before.size(), barrier, std::move(operands), std::move(own)};
}

}  // namespace tileweave::analysis
