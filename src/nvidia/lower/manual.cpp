#include "nvidia/lower/manual.h"

#include "ir/control.h"
#include "nvidia/lower/matrix_instructions.h"
#include "nvidia/lower/runs.h"
#include "nvidia/lower/tcgen05.h"
#include "nvidia/lower/vectorize.h"

namespace tileweave::lower {
namespace {

constexpr const char* kCounted = R"(template <int kCount>
TW_INLINE void {}() {{ asm volatile("{} %0;" ::"n"(kCount) : "memory"); }})";

Stmt counted(const Location& at, const std::string& name, std::string_view instruction, int count) {
  return invoke(at, name, format(kCounted, name, instruction), {}, {count});
}

std::optional<Block> lower_copy_group(const ir::CopyGroupOp& op, const Location& at, const Site& site,
                                      Context& context) {
  using enum ir::CopyGroupOp::Kind;
  if (op.kind == CommitLoads) return lower_synchronization({at, ir::AsyncCopyCommit{}}, site, context);
  if (op.kind == AwaitLoads) return lower_synchronization({at, ir::AsyncCopyWait{op.pending}}, site, context);
  if (op.kind == CommitStores) return Block{plain_instruction(at, "commit_stores", "cp.async.bulk.commit_group")};
  if (op.kind == AwaitStores) return Block{counted(at, "await_stores", "cp.async.bulk.wait_group", op.pending)};
  return Block{counted(at, "await_store_reads", "cp.async.bulk.wait_group.read", op.pending)};
}

Stmt lower_run_copy(const ir::AsyncRunCopy& copy, const Location& at, const Site& site, const Context& context) {
  const Buffer& tensor = copy.src.buffer;
  const int64_t width = copy.src.extents.back()->int_value;
  const Expr inside = logical_and(copy.wanted, is_inside(tensor, copy.src.origin, width, site, context));
  return copy_run_asynchronously(at, shared_address_of(copy.dst), address_of(tensor, copy.src.origin), inside,
                                 tensor->dtype.bytes(width));
}

Block lower_one_thread(const ir::OneThread& op, const Location& at, const Site& site, Context& context) {
  Block block = op.gathers ? lower_synchronization({at, ir::RangeBarrier{}}, site, context).value() : Block();
  const Block body =
      rewrite(op.body, site, [&](const Stmt& stmt, const Site& here) { return lower_manual_op(stmt, here, context); });
  block.emplace_back(at, ir::If{equals(site.thread, site.threads.begin), body});
  return block;
}

}  // namespace

std::optional<Block> lower_manual_op(const Stmt& stmt, const Site& site, Context& context) {
  const Location& at = stmt.location();
  if (const auto* op = stmt.as<ir::MbarrierInit>()) return lower_mbarrier_init(*op, at, context.unit.kernel);
  if (const auto* op = stmt.as<ir::MbarrierOp>()) return Block{lower_mbarrier_op(*op, at, context.target)};
  if (const auto* op = stmt.as<ir::ClusterBarrier>()) return lower_cluster_barrier(*op, at);
  if (const auto* op = stmt.as<ir::OneThread>()) return lower_one_thread(*op, at, site, context);
  if (const auto* op = stmt.as<ir::PeerCopy>()) return lower_peer_copy(*op, at, site, context);
  if (const auto* op = stmt.as<ir::AsyncRunCopy>()) return Block{lower_run_copy(*op, at, site, context)};
  if (const auto* op = stmt.as<ir::CopyGroupOp>()) return lower_copy_group(*op, at, site, context);
  if (const auto* op = stmt.as<nvidia::BoxedTmaCopy>()) return lower_tma_copy(*op, at, context);
  if (const auto* op = stmt.as<ir::RegisterRequest>()) {
    return Block{op->grows ? counted(at, "raise_registers", "setmaxnreg.inc.sync.aligned.u32", op->registers)
                           : counted(at, "lower_registers", "setmaxnreg.dec.sync.aligned.u32", op->registers)};
  }
  if (auto lowered = lower_tensor_memory_op(stmt, site, context)) return lowered;
  if (auto lowered = lower_row_copy(stmt, context)) return lowered;
  if (auto lowered = lower_launch_control(stmt)) return lowered;
  if (!stmt.is<ir::AsyncProxyFence>()) return lower_matrix_op(stmt, context);
  return context.target.has.tma ? lower_synchronization({at, nvidia::ProxyFence{}}, site, context) : Block();
}

}  // namespace tileweave::lower
