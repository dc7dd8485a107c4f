#include "ir/control.h"
#include "ir/thread_ops.h"
#include "nvidia/lower/manual.h"
#include "nvidia/lower/operations.h"

namespace tileweave::lower {
namespace {

// The arrivals of one round add up to 2^31, so the counter's top bit flips each time and it never needs a reset.
constexpr const char* kGridBarrier = R"(TW_INLINE void arrive_and_wait_for_grid(void* counter) {
  const bool is_first = blockIdx.x == 0 && blockIdx.y == 0 && blockIdx.z == 0;
  const unsigned share = is_first ? 0x80000001u - gridDim.x * gridDim.y * gridDim.z : 1u;
  unsigned before, now;
  asm volatile("atom.acq_rel.gpu.add.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(share) : "memory");
  do {
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
  } while (((before ^ now) >> 31) == 0);
})";

// The compilers take a tensor that the kernel does not write to be constant, and may load from it ahead of the wait.
// They do not load ahead of an exit, so the wait ends in one that is never taken.
constexpr const char* kWaitForPredecessor = R"(TW_INLINE bool wait_for_predecessor() {
  unsigned bytes;
  asm volatile("griddepcontrol.wait; mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes)::"memory");
  return bytes == 0xffffffff;
})";

Block sync_grid(const Location& at, const Site& site, Context& context) {
  const int threads = context.unit.threads().count;
  const Expr thread = context.unit.thread;
  if (site.facts.proves(thread > 0) || (threads > 1 && site.facts.proves(thread < threads - 1))) {
    throw CompileError(at, "T.sync_grid must be reached by all {} threads of each block", threads)
        .help("move it out of the branch on the thread index");
  }
  if (!context.grid_barrier) context.grid_barrier = ir::make_var("grid_barrier", kHandle);
  const Stmt sync_block(at, ir::SyncThreads{0, threads});
  const Stmt arrive = invoke(at, "arrive_and_wait_for_grid", kGridBarrier, {context.grid_barrier});
  return {sync_block, {at, ir::If{equals(thread, 0), {arrive}}}, sync_block};
}

}  // namespace

std::optional<Block> lower_grid_op(const Stmt& stmt, const Site& site, Context& context) {
  const Location& at = stmt.location();
  if (stmt.is<ir::SyncGrid>()) return sync_grid(at, site, context);
  const auto* dependency = stmt.as<ir::LaunchDependency>();
  if (dependency == nullptr) return std::nullopt;
  // On older GPUs kernels never overlap, so there is nothing to wait for.
  if (!context.target.has.tma) return Block{};
  if (dependency->kind == ir::LaunchDependency::Kind::Release) {
    return Block{plain_instruction(at, "release_successor", "griddepcontrol.launch_dependents")};
  }
  context.starts_early = true;
  const ir::Var never = ir::make_var("never", kBool);
  return Block{invoke(at, "wait_for_predecessor", kWaitForPredecessor, {}, {}, never),
               {at, ir::If{never, {{at, ir::Jump{ir::Jump::Kind::Return}}}}}};
}

}  // namespace tileweave::lower
