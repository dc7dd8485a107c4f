#include "nvidia/lower/shmem_calls.h"

#include "ir/control.h"
#include "ir/remote_ops.h"
#include "nvidia/lower/runs.h"
#include "support/shmem_library.h"

namespace tileweave::lower {
namespace {

constexpr const char* kTransfer = R"(extern "C" void* tw_shmem_transfer(void*, const void*, long long, int, int, int);
TW_INLINE void* shmem_transfer(void* to, const void* from, long long bytes, int thread, int threads, int flags) {
  return bytes > 0 ? tw_shmem_transfer(to, from, bytes, thread, threads, flags) : nullptr;
})";

constexpr const char* kStore = R"(extern "C" void* tw_shmem_store(void*, unsigned long long, int);
TW_INLINE void {}(void* to, unsigned long long value) {{
  to = tw_shmem_store(to, value, {});
  if (to) asm volatile("{} [%0], %1;" ::"l"(to), {} : "memory");
}})";

constexpr const char* kOrder = R"(extern "C" void tw_shmem_order(int);
TW_INLINE void shmem_order(int completes) { tw_shmem_order(completes); })";

constexpr const char* kAcquire = R"(extern "C" void tw_shmem_acquire(void*);
TW_INLINE void shmem_acquire(const void* flag) { tw_shmem_acquire((void*)flag); })";

Block offer_transfer(ir::Transfer transfer, const Location& at) {
  const bool gets = transfer.route == ir::Transfer::Route::ShmemGet;
  const int flags = (gets ? shmem_library::kGets : 0) | (transfer.deferred ? shmem_library::kDeferred : 0);
  const ir::Var mapped = ir::make_var("mapped", kHandle);
  const Stmt call =
      invoke(at, "shmem_transfer", kTransfer,
             {transfer.to, transfer.from, transfer.bytes, transfer.thread, transfer.threads, flags}, {}, mapped);
  (gets ? transfer.from : transfer.to) = mapped;
  return {call, {at, ir::If{logical_not(equals(reinterpret(kInt64, mapped), 0)), {{at, transfer}}}}};
}

Stmt offer_store(const ir::Atomic& atomic, const Location& at) {
  const bool adds = atomic.kind == ir::Atomic::Kind::Add;
  const bool releases = atomic.order == ir::MemoryOrder::Release;
  const int bits = atomic.buffer->dtype.bits();
  TW_INVARIANT(!atomic.result && (adds ? bits == 64 : atomic.kind == ir::Atomic::Kind::Store));
  const int flags = (adds ? shmem_library::kAdds : 0) | (releases ? shmem_library::kReleases : 0) |
                    (bits == 32 ? shmem_library::kNarrow : 0);
  const char* order = releases ? "release" : "relaxed";
  const std::string name = format("shmem_{}_{}_{}", adds ? "add" : "store", bits, order);
  const std::string instruction = adds ? format("red.{}.sys.add.u64", order) : format("st.{}.sys.b{}", order, bits);
  const char* operand = bits == 32 ? R"("r"((unsigned)value))" : R"("l"(value))";
  return invoke(at, name, format(kStore, name, flags, instruction, operand),
                {address_of(atomic.buffer, atomic.indices), cast(kUInt64, atomic.value)});
}

}  // namespace

Block call_shmem_library(const Block& block, const Site& start, const Context& context) {
  return rewrite(block, start, [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
    if (!ir::is_shmem_call(stmt)) return std::nullopt;
    const Location& at = stmt.location();
    if (const auto* transfer = stmt.as<ir::Transfer>()) return offer_transfer(*transfer, at);
    if (const auto* fence = stmt.as<ir::Fence>()) {
      return Block{invoke(at, "shmem_order", kOrder, {fence->puts == ir::Fence::Puts::Completed ? 1 : 0}), stmt};
    }
    const auto guarded = [&](const auto& access, const Stmt& call) {
      return Stmt{at, ir::If{is_inside(access.buffer, access.indices, 1, site, context), {call}}};
    };
    if (const auto* atomic = stmt.as<ir::Atomic>()) return Block{guarded(*atomic, offer_store(*atomic, at))};
    const ir::Wait& wait = *stmt.as<ir::Wait>();
    return Block{stmt, guarded(wait, invoke(at, "shmem_acquire", kAcquire, {address_of(wait.buffer, wait.indices)}))};
  });
}

}  // namespace tileweave::lower
