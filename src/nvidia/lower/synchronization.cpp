#include "ir/control.h"
#include "ir/thread_ops.h"
#include "nvidia/lower/manual.h"
#include "nvidia/lower/operations.h"

namespace tileweave::lower {
namespace {

using layout::kWarpSize;

constexpr const char* kCopyWait = R"(template <int kPending>
TW_INLINE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
})";

constexpr const char* kCountVotes = R"(template <int kThreads>
TW_INLINE int count_votes(bool vote) {
  if constexpr (kThreads == 0) return __syncthreads_count(vote);
  int votes;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.popc.u32 %0, 0, %2, p; }"
               : "=r"(votes) : "r"((unsigned)vote), "n"(kThreads) : "memory");
  return votes;
})";

Stmt barrier(layout::ThreadRange threads, const Location& at, Context& context) {
  if (threads.begin / kWarpSize == (threads.end() - 1) / kWarpSize) {
    return sync_warp(at, static_cast<uint32_t>(((uint64_t{1} << threads.count) - 1) << (threads.begin % kWarpSize)));
  }
  TW_INVARIANT(threads == context.unit.threads() || threads.is_aligned_to(kWarpSize));
  return {at, ir::SyncThreads{context.barrier_for(threads, at), threads.count}};
}

}  // namespace

Stmt sync_warp(const Location& at, uint32_t lanes) {
  return {at, ir::WarpExchange{ir::WarpExchange::Kind::Sync, ir::int_constant(kUInt32, lanes)}};
}

Stmt fence_shared_proxy(const Location& at) {
  return plain_instruction(at, "fence_proxy_async", "fence.proxy.async.shared::cta");
}

Stmt fence_global_proxy(const Location& at) {
  return plain_instruction(at, "fence_proxy_async_global", "fence.proxy.async.global");
}

std::optional<Block> lower_synchronization(const Stmt& stmt, const Site& site, Context& context) {
  const Location& at = stmt.location();
  if (stmt.is<ir::RangeBarrier>()) return Block{barrier(site.threads, at, context)};
  if (stmt.is<nvidia::ProxyFence>()) return Block{fence_shared_proxy(at)};
  if (stmt.is<nvidia::GlobalProxyFence>()) return Block{fence_global_proxy(at)};
  if (stmt.is<ir::AsyncCopyCommit>()) return Block{plain_instruction(at, "cp_async_commit", "cp.async.commit_group")};
  if (const auto* wait = stmt.as<ir::AsyncCopyWait>())
    return Block{invoke(at, "cp_async_wait", kCopyWait, {}, {wait->pending})};
  if (const auto* sync = stmt.as<ir::SyncThreads>()) {
    // The user's barriers do not count the producer's threads.
    if (sync->vote) {
      const int voters = context.unit.producer_threads > 0 ? context.unit.threads().count : 0;
      return Block{invoke(at, "count_votes", kCountVotes, {sync->vote}, {voters}, sync->votes)};
    }
    const Expr count = sync->count ? sync->count : context.unit.threads().count;
    return Block{{at, ir::SyncThreads{sync->id ? sync->id : 0, count, sync->arrive_only}}};
  }
  return std::nullopt;
}

}  // namespace tileweave::lower
