#include "nvidia/lower/lower.h"

#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/run_time_sizes.h"
#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "nvidia/lower/addresses.h"
#include "nvidia/lower/dead_code.h"
#include "nvidia/lower/manual.h"
#include "nvidia/lower/nan_checks.h"
#include "nvidia/lower/remote.h"
#include "nvidia/lower/shared_checks.h"
#include "nvidia/lower/shmem_calls.h"
#include "nvidia/lower/short_loops.h"
#include "nvidia/lower/simulator_checks.h"
#include "nvidia/lower/unrolling.h"
#include "nvidia/lower/unwritten_registers.h"
#include "nvidia/lower/vectorize.h"

namespace tileweave::lower {
namespace {

using layout::kWarpSize;

constexpr const char* kGiveRegisters = R"(template <int kKept>
TW_INLINE void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kKept)); })";

constexpr const char* kTakeRegisters = R"(template <int kHeld>
TW_INLINE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kHeld)); })";

constexpr const char* kElect = R"(TW_INLINE bool elect_lane() {
  unsigned elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
})";

/// Whether a statement of one thread may be more than thread IR.
bool needs_lowering(const Stmt& stmt) { return !stmt.is<ir::Let>() && !stmt.is<ir::Store>() && !stmt.is<ir::If>(); }

class KernelLowering {
 public:
  KernelLowering(analysis::CompilationUnit& unit, const target::Target& target, Libraries libraries,
                 TimelineRecorder* recorder)
      : unit_(unit), context_(unit, target), addresser_(context_), libraries_(libraries), recorder_(recorder) {}

  LoweredKernel lower() && {
    const ir::Kernel& kernel = unit_.kernel;
    const auto split = std::ranges::find_if(kernel.body, &Stmt::is<ir::Roles>);
    const Block work = split != kernel.body.end() ? lower_roles(*split->as<ir::Roles>(), {kernel.body.begin(), split})
                                                  : lower_role(kernel.body, 0);
    Block body = unit_.prologue;
    // A store would otherwise wait for its map at the very end of the block.
    if (split == kernel.body.end() && !context_.tensor_maps().empty())
      body.emplace_back(kernel.at, ir::If{equals(unit_.thread, 0), prefetch_tensor_maps()});
    if (uses(work, context_.warp)) {
      body.emplace_back(kernel.at,
                        ir::WarpExchange{ir::WarpExchange::Kind::ShuffleIndex, ir::int_constant(kUInt32, -1),
                                         binary(ir::Op::ShiftRight, unit_.thread, 5), 0, kWarpSize, context_.warp});
    }
    append(body, work);

    LoweredKernel result{.kernel = {.at = kernel.at,
                                    .threads = unit_.threads().count + unit_.producer_threads,
                                    .min_blocks_per_sm = unit_.registers.blocks_per_sm,
                                    .block_index = unit_.hardware_block,
                                    .thread_index = kernel.thread_index,
                                    .grid_size = {unit_.workers},
                                    .prelude = kernel.prelude,
                                    .body = settle_unrolling(remove_dead_code(std::move(body)))},
                         .tensor_maps = context_.tensor_maps(),
                         .grid_barrier = context_.grid_barrier,
                         .starts_early = context_.starts_early};
    for (const TensorMap& map : result.tensor_maps) result.kernel.tensor_maps.push_back(map.var);
    auto [shifts, more_bytes] = analysis::allocate_at_run_time(unit_);
    if (!shifts.empty()) result.more_shared_bytes = more_bytes;
    result.shared_limit = context_.target.limits.shared_bytes;
    for (const auto& [buffer, offset] : unit_.shared_offsets)
      result.kernel.shared.push_back({addresser_.flat(buffer), offset, shifts[buffer]});
    add_tensors(result);
    return result;
  }

 private:
  Block lower_role(const Block& block, int role) {
    return lower_block(recorder_ != nullptr ? recorder_->instrument(block, role) : block);
  }

  Block prefetch_tensor_maps() const {
    Block block;
    for (const TensorMap& map : context_.tensor_maps()) block.push_back(prefetch_tensor_map(map, unit_.kernel.at));
    return block;
  }

  Block lower_block(const Block& block) {
    const Site start = Site::at_start(unit_);
    Block expanded = expand(block, start, false);
    if (libraries_.shmem) expanded = call_shmem_library(expanded, start, context_);
    expanded = lower_remote_ops(expanded);
    if (!libraries_.simulator) {
      Block cleared = clear_uncleared(block, context_, addresser_);
      append(cleared, addresser_.flatten(expanded, start));
      return cleared;
    }
    if (libraries_.nan_checks) expanded = check_nans(expanded);
    Block checked = mark_unwritten(block, context_, addresser_);
    append(checked, addresser_.flatten(check_shared_indices(check_promises(expanded, start), start), start));
    return checked;
  }

  Block lower_roles(const ir::Roles& roles, const Block& common) {
    const Location& at = unit_.kernel.at;
    const auto side = [&](const Block& role, int number) {
      Block block = initialize_cursors(roles.channels, at);
      append(block, common);
      append(block, role);
      append(block, await_last_arrivals(roles.channels, number, at));
      return lower_role(block, number);
    };
    const int consumers = unit_.threads().count;
    TW_INVARIANT(std::ssize(roles.added) * kWarpSize <= unit_.producer_threads);
    Block added;
    for (int warp = consumers / kWarpSize; const Block& role : roles.added) {
      const ir::Var elected = ir::make_var("elected", kBool);
      const Block one_lane{invoke(at, "elect_lane", kElect, {}, {}, elected),
                           {at, ir::If{elected, side(role, warp - consumers / kWarpSize + 1)}}};
      added.emplace_back(at, ir::If{equals(context_.warp, warp++), one_lane});
    }
    Block producer = with_cluster_barriers(roles, added);
    Block consumer = side(roles.users, 0);
    if (unit_.registers.producer > 0) {
      producer.insert(producer.begin(),
                      invoke(at, "give_up_registers", kGiveRegisters, {}, {unit_.registers.producer}));
      consumer.insert(consumer.begin(), invoke(at, "take_registers", kTakeRegisters, {}, {unit_.registers.available}));
    }
    Block block = set_up(roles.channels);
    block.emplace_back(at, ir::If{Expr(context_.warp) >= consumers / kWarpSize, producer, consumer});
    return block;
  }

  /// The producer's first thread initialises the barriers, before any thread of any block that uses them goes on.
  Block set_up(const std::vector<ir::ChannelRef>& channels) {
    const Location& at = unit_.kernel.at;
    const bool serves_pair = std::ranges::any_of(channels, &ir::Channel::multicast);
    Block alone = prefetch_tensor_maps();
    append(alone, lower_block(initialize_barriers(channels, at)));
    if (serves_pair) alone.push_back(publish_mbarriers(at));
    Block block{{at, ir::If{equals(unit_.thread, unit_.threads().count), alone}},
                {at, ir::SyncThreads{0, unit_.threads().count + unit_.producer_threads}}};
    if (!serves_pair) return block;
    append(block, lower_cluster_barrier({ir::ClusterBarrier::Kind::ArriveRelaxed}, at));
    append(block, lower_cluster_barrier({ir::ClusterBarrier::Kind::Wait}, at));
    return block;
  }

  Block expand(const Block& block, const Site& start, bool asynchronous) {
    return rewrite(block, start, [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
      const Location& at = stmt.location();
      if (const auto* loop = stmt.as<layout::DistributedLoop>()) {
        const Block nest = lower_loop(*loop, at, site, asynchronous, context_);
        return contains(loop->body, needs_lowering) ? expand(nest, site, asynchronous) : nest;
      }
      if (const auto* warps = stmt.as<layout::EachWarp>()) return expand(warps->body, site, asynchronous);
      if (const auto* copies = stmt.as<ir::AsyncCopies>()) return expand(copies->body, site, true);
      if (const auto* gemm = stmt.as<nvidia::TensorGemm>()) {
        return gemm->tiling.is_wgmma() ? lower_wgmma(*gemm, at, site, context_)
                                       : lower_mma_sync(*gemm, at, site, context_);
      }
      if (const auto* wait = stmt.as<nvidia::WgmmaWait>()) return lower_wgmma_wait(*wait, at, context_);
      if (const auto* store = stmt.as<nvidia::TmaStore>()) return lower_tma_store(*store, at, site, context_);
      if (const auto* wait = stmt.as<nvidia::TmaStoreWait>()) return lower_tma_store_wait(*wait, at, site);
      if (stmt.is<ir::For>()) return expand_loop(stmt, site, asynchronous);
      if (auto lowered = lower_cell_op(stmt, site, context_)) return lowered;
      if (auto lowered = lower_channel_op(stmt, context_)) return lowered;
      if (auto lowered = lower_synchronization(stmt, site, context_)) return lowered;
      if (auto lowered = lower_grid_op(stmt, site, context_)) return lowered;
      if (const auto* copy = stmt.as<ir::AsyncTileCopy>()) return expand(copy->body, site, true);
      if (auto lowered = lower_manual_op(stmt, site, context_)) return lowered;
      TW_INVARIANT(!stmt.is_collective());
      return std::nullopt;
    });
  }

  Block expand_loop(const Stmt& stmt, const Site& site, bool asynchronous) {
    ir::For loop = *stmt.as<ir::For>();
    const Location& at = stmt.location();
    const bool has_collectives = has_collective(stmt);
    loop.body = expand(loop.body, site.inside(stmt), asynchronous);
    // Copies of a pipelined body cost compile time and gain nothing.
    if (loop.kind == ir::LoopKind::Pipelined && has_collectives) loop.unroll_factor = 1;
    const int64_t iterations = as_int(loop.extent).value_or(1);
    if (has_collectives || iterations <= 0 || iterations % 2 != 0 || !unit_.switches.vectorize ||
        std::ranges::any_of(loop.body, analysis::escapes) ||
        (loop.kind != ir::LoopKind::Vectorized && !gains_from_vectors(loop, site, context_))) {
      return {{at, loop}};
    }
    const int64_t lanes = lanes_within(iterations);
    const ir::Var lane = ir::make_var(loop.var->name + "_lane");
    return unrolled(at, loop.var->name, iterations / lanes, [&](const Expr& run) {
      Site inner = site;
      if (run->var) inner.facts.bind_range(run->var, iterations / lanes);
      return vectorize(substitute(loop.body, {{loop.var, run * lanes + lane}}), lane, lanes, at, inner, false,
                       context_);
    });
  }

  void add_tensors(LoweredKernel& result) {
    const ir::Kernel& kernel = unit_.kernel;
    const ir::Effects effects = effects_of(after_launch(kernel.body));
    std::set<Buffer> used;
    for (const Buffer& buffer : buffers_of(result.kernel.body)) used.insert(storage_of(buffer));
    const bool orders_memory = effects.synchronizes || effects.touches(ir::rank_table_of(ir::Family::Peer)) ||
                               effects.touches(ir::rank_table_of(ir::Family::Shmem)) ||
                               contains(kernel.body, &Stmt::is<ir::Atomic>);
    for (const auto& [tensor, flat] : addresser_.flat_buffers()) {
      if (tensor->scope != Scope::Global || tensor->view_of || tensor->pointer || !used.contains(flat)) continue;
      const bool written = effects.writes(tensor);
      const bool is_alone = kernel.may_alias.empty() && written == analysis::may_be_written(tensor, effects, kernel);
      result.kernel.tensors.push_back(
          {flat, written, is_alone && !orders_memory && !(written && effects.reads(tensor))});
      result.tensors.push_back(tensor);
    }
  }

  analysis::CompilationUnit& unit_;
  Context context_;
  Addresser addresser_;
  Libraries libraries_;
  TimelineRecorder* recorder_;
};

}  // namespace

LoweredKernel lower_kernel(analysis::CompilationUnit& unit, const target::Target& target, Libraries libraries,
                           TimelineRecorder* recorder) {
  return KernelLowering(unit, target, libraries, recorder).lower();
}

}  // namespace tileweave::lower
