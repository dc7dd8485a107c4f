#include "nvidia/lower/waits.h"

#include "ir/manual_ops.h"
#include "ir/remote_ops.h"
#include "ir/thread_ops.h"
#include "nvidia/ops/cell_ops.h"
#include "nvidia/ops/machine_ops.h"

namespace tileweave::lower {
namespace {

std::string quoted(const std::vector<ir::Buffer>& buffers) {
  std::vector<std::string> names;
  for (const ir::Buffer& buffer : buffers) names.push_back(format("`{}`", storage_of(buffer)->name));
  return join(names);
}

std::string with_buffers(const std::string& what, std::string_view preposition,
                         const std::vector<ir::Buffer>& buffers) {
  return buffers.empty() ? what : format("{} {} {}", what, preposition, quoted(buffers));
}

std::string awaited_data(const ir::Stmt& stmt) {
  if (const auto* op = stmt.as<ir::ChannelAcquire>()) {
    const ir::Channel& channel = *op->channel;
    if (channel.carries_requests) return with_buffers("a free slot", "of", channel.buffers);
    return channel.is_computed ? with_buffers("the gemm", "into", channel.buffers)
                               : with_buffers("the load", "of", channel.buffers);
  }
  if (const auto* op = stmt.as<ir::ChannelReserve>()) {
    if (op->channel->carries_requests) return with_buffers("the operand", "in", op->channel->buffers);
    return op->is_first ? "" : with_buffers("a free slot", "of", op->channel->buffers);
  }
  if (const auto* op = stmt.as<ir::AsyncCopyWait>()) return with_buffers("the load", "of", op->filled);
  if (const auto* op = stmt.as<nvidia::WgmmaWait>()) return with_buffers("the wgmma", "into", op->accumulators);
  if (const auto* op = stmt.as<nvidia::CellWait>()) return with_buffers("the gemm", "on", op->tokens);
  if (const auto* op = stmt.as<nvidia::TmaStoreWait>())
    return op->source ? with_buffers("the store", "from", {op->source}) : "the store";
  if (const auto* op = stmt.as<ir::CopyGroupOp>())
    return op->waits() ? with_buffers("the copy", "of", op->buffers) : "";
  return stmt.is<ir::GemmWait>() ? "the wgmma" : "";
}

std::string awaited_threads(const ir::Stmt& stmt) {
  if (const auto* op = stmt.as<ir::SyncThreads>()) {
    if (op->arrive_only) return "";
    return op->id && !is_int(op->id, 0) ? format("barrier {}", op->id) : "a barrier";
  }
  if (const auto* op = stmt.as<ir::MbarrierOp>())
    return op->kind == ir::MbarrierOp::Kind::Wait ? "the mbarrier " + quoted({op->barrier.buffer}) : "";
  if (const auto* op = stmt.as<ir::ClusterBarrier>()) {
    using enum ir::ClusterBarrier::Kind;
    return op->kind == Wait || op->kind == Sync ? "the cluster" : "";
  }
  if (const auto* op = stmt.as<ir::Wait>())
    return is_rank_table(storage_of(op->buffer)) ? "a barrier of blocks or ranks" : "the flag " + quoted({op->buffer});
  if (const auto* op = stmt.as<ir::LaunchDependency>())
    return op->kind == ir::LaunchDependency::Kind::Wait ? "the previous kernel" : "";
  if (stmt.is<ir::RoleBarrier>()) return "the other role";
  if (stmt.is<ir::SyncGrid>()) return "the grid";
  return stmt.is<ir::RangeBarrier>() ? "a barrier" : "";
}

}  // namespace

std::string awaited_by(const ir::Stmt& stmt) {
  const std::string data = awaited_data(stmt);
  return data.empty() ? awaited_threads(stmt) : data;
}

}  // namespace tileweave::lower
