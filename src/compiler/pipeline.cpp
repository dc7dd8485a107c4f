#include "compiler/pipeline.h"

#include <algorithm>
#include <span>
#include <utility>

#include "compiler/concessions.h"
#include "compiler/spare_stages.h"
#include "ir/control.h"
#include "ir/printer.h"
#include "ir/visit.h"
#include "passes/passes.h"

namespace tileweave::compiler {
namespace {

using analysis::KernelPlan;
using passes::Setup;
using passes::Strategy;

struct Pass {
  const char* name;
  void (*run)(KernelPlan&, const Setup&);
};

constexpr auto kDistribution = std::to_array<Pass>({
    {"order-clusters", passes::order_clusters},
    {"elect-updaters", passes::elect_updaters},
    {"find-thread-scopes", passes::find_thread_scopes},  // From here on, each collective knows its threads.
    {"check-uniformity", passes::check_uniformity},
    {"separate-overlaps", passes::separate_overlaps},
    {"frame-barriers", passes::frame_barriers},
    {"settle-gemm-waits", passes::settle_gemm_waits},
    {"localize-fragments", passes::localize_fragments},
    {"find-unwritten-registers", passes::find_unwritten_registers},
    {"pipeline-plain-loops", passes::pipeline_plain_loops},
    {"stage-loads", passes::stage_loads},
    {"split-masked-iterations", passes::split_masked_iterations},
    {"choose-shared-layouts", passes::choose_shared_layouts},
    {"split-lifetimes", passes::split_lifetimes},
    {"choose-manual-copies", passes::choose_manual_copies},
    {"fold-clears", passes::fold_clears},
    {"pad-gemms", passes::pad_gemms},
    {"choose-gemms", passes::choose_gemms},
    {"expand-tile-ops", passes::expand_tile_ops},
    {"infer-layouts", passes::infer_layouts},  // From here on, every fragment has a layout.
    {"distribute-loops", passes::distribute_loops},
    {"avoid-bank-conflicts", passes::avoid_bank_conflicts},
    {"follow-gemm-waits", passes::follow_gemm_waits},
});

// These alone depend on the strategy, and run again for each that is tried.
constexpr auto kScheduling = std::to_array<Pass>({
    {"specialize-warps", passes::specialize_warps},
    {"expand-unfolds", passes::expand_unfolds},
    {"prefetch-loads", passes::prefetch_loads},
    {"batch-loads", passes::batch_loads},
    {"choose-stores", passes::choose_stores},
    {"expand-copies", passes::expand_copies},
    {"persist-blocks", passes::persist_blocks},
    {"defer-store-waits", passes::defer_store_waits},
    {"overlap-gemms", passes::overlap_gemms},
    {"place-wgmma-waits", passes::place_wgmma_waits},
    {"place-proxy-fences", passes::place_proxy_fences},
    {"plan-shared-memory", passes::plan_shared_memory},
    {"budget-registers", passes::budget_registers},
    {"grant-registers", passes::grant_registers},
});

constexpr auto kOrdering = std::to_array<Pass>({
    {"drop-idle-handshakes", passes::drop_idle_handshakes},
    {"split-branches", passes::split_branches},
    {"place-barriers", passes::place_barriers},
    {"emulate-barriers", passes::emulate_barriers},
    {"widen-indices", passes::widen_indices},
});

KernelPlan run(std::span<const Pass> list, KernelPlan plan, const Setup& setup, StepTimer& timer) {
  for (const Pass& pass : list) {
    pass.run(plan, setup);
    timer.finish(pass.name, [&] { return to_text(plan.kernel.body); });
  }
  return plan;
}

int deepest_pipeline(const ir::Block& body) {
  constexpr int kMostStages = 16;
  int stages = 1;
  ir::walk(body, [&](const ir::Stmt& stmt) {
    const auto* loop = stmt.as<ir::For>();
    if (loop != nullptr && loop->stages > 0) stages = std::max({stages, loop->stages, 2});
  });
  return std::min(stages, kMostStages);
}

/// Each depth is tried with staged stores and then without.
std::optional<Strategy> with_less_shared_memory(Strategy strategy) {
  strategy.stage_stores = !strategy.stage_stores;
  if (!strategy.stage_stores) return strategy;
  if (strategy.max_stages > 1) {
    --strategy.max_stages;
    return strategy;
  }
  return std::exchange(strategy.specialize, false) ? std::optional(strategy) : std::nullopt;
}

std::optional<Strategy> with_more_registers(Strategy strategy, const KernelPlan& plan) {
  if (std::exchange(strategy.overlap_gemms, false)) return strategy;
  // Up to two warpgroups get nearly all that a thread can have, producer or not.
  const bool producer_costs = plan.producer_threads > 0 && plan.threads().count > 2 * layout::kWarpgroupSize;
  strategy.specialize = false;
  return producer_costs ? std::optional(strategy) : std::nullopt;
}

/// A block that has its SM to itself gains from persisting. Its epilogue can then no longer reuse the rings, and may
/// cost them their slots beyond the third.
std::optional<KernelPlan> persistent(const KernelPlan& distributed, const KernelPlan& plain, Setup setup,
                                     StepTimer& timer) {
  if (plain.producer_threads == 0 || plain.registers.blocks_per_sm != 1) return std::nullopt;
  constexpr int kEnoughStages = 3;
  const int fewest = std::min(deepest_pipeline(distributed.kernel.body), kEnoughStages);
  setup.strategy.persist = true;
  std::vector<Attempt> attempts;
  do {
    KernelPlan plan = run(kScheduling, distributed, setup, timer);
    if (!plan.workers || !plan.registers.suffices()) break;
    attempts.push_back({setup.strategy, plan.shared_bytes, plan.registers});
    if (plan.shared_bytes > setup.target.shared_bytes) continue;
    remark_on_concessions(attempts, setup.target, plan);
    return plan;
  } while (--setup.strategy.max_stages >= std::max(fewest, 2));
  return std::nullopt;
}

/// What can be added to `plan`, which fits: more stages, and persistence.
KernelPlan improved(const KernelPlan& distributed, KernelPlan plan, Setup setup, StepTimer& timer) {
  if (const std::optional<int> stages = stages_worth_having(distributed, plan, setup.target)) {
    Setup deeper = setup;
    deeper.strategy.min_stages = deeper.strategy.max_stages = *stages;
    KernelPlan trial = run(kScheduling, distributed, deeper, timer);
    if (trial.shared_bytes <= setup.target.shared_bytes) {
      plan = std::move(trial);
      setup = deeper;
    }
  }
  return persistent(distributed, plan, setup, timer).value_or(plan);
}

/// The plan of the first strategy that fits, or else of the last that was tried.
KernelPlan schedule(const KernelPlan& start, const target::Target& target, StepTimer& timer) {
  const KernelPlan distributed = run(kDistribution, start, {target}, timer);
  Strategy strategy{.max_stages = deepest_pipeline(distributed.kernel.body)};
  std::vector<Attempt> attempts;
  while (true) {
    KernelPlan plan = run(kScheduling, distributed, {target, strategy}, timer);
    attempts.push_back({strategy, plan.shared_bytes, plan.registers});
    const bool fits = plan.shared_bytes <= target.shared_bytes;
    std::optional<Strategy> lesser;
    if (!fits) {
      lesser = with_less_shared_memory(strategy);
    } else if (!plan.registers.suffices()) {
      lesser = with_more_registers(strategy, plan);
    } else {
      plan = improved(distributed, std::move(plan), {target, strategy}, timer);
    }
    if (!lesser) {
      remark_on_concessions(attempts, target, plan);
      return plan;
    }
    strategy = *lesser;
  }
}

/// Whether the number of threads can make no difference to what the kernel does.
bool ignores_its_threads(const ir::Block& block, const ir::Var& thread) {
  return std::all_of(block.begin(), block.end(), [&](const ir::Stmt& stmt) {
    const ir::Effects effects = effects_of(stmt);
    if (effects.opaque || effects.synchronizes || ir::uses({stmt}, thread)) return false;
    const auto outlasts_iteration = [&](const ir::Access& access) {
      return stmt.is_collective() ? access.writes() && access.region.buffer->scope == ir::Scope::Local
                                  : access.kind == ir::Access::Kind::Atomic;
    };
    const ir::Effects own = stmt.is_collective() ? effects : effects_of(without_blocks(stmt));
    bool ignores = std::none_of(own.accesses.begin(), own.accesses.end(), outlasts_iteration);
    if (!stmt.is_collective())
      for_each_block(stmt, [&](const ir::Block& nested) { ignores = ignores && ignores_its_threads(nested, thread); });
    return ignores;
  });
}

CompileError too_much_shared_memory(const KernelPlan& plan, const target::Target& target) {
  CompileError error(plan.kernel.at, "the kernel needs {} bytes of shared memory, and {} has {}", plan.shared_bytes,
                     target.arch(), target.shared_bytes);
  for (const auto& [buffer, offset] : plan.shared_offsets) {
    error.note(buffer->declared_at, "`{}` takes {} bytes", buffer->name, plan.storage_bytes(buffer));
  }
  return error.help("use smaller tiles");
}

}  // namespace

void StepTimer::finish(const std::string& step, const std::function<std::string()>& dump) {
  if (!options_.observer) return;
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start_;
  options_.observer(step, taken.count(), options_.dump_ir && dump ? dump() : "");
  start_ = std::chrono::steady_clock::now();
}

KernelPlan plan_kernel(KernelPlan start, const target::Target& target, StepTimer& timer) {
  KernelPlan plan = schedule(start, target, timer);

  // Twice the threads hold half as much each, and 256 threads can still have all the registers that one may.
  const ir::Kernel& kernel = plan.kernel;
  const bool can_widen = kernel.threads[0] == kernel.thread_count() && kernel.thread_count() <= layout::kWarpgroupSize;
  if (!plan.registers.suffices() && can_widen && ignores_its_threads(start.kernel.body, start.thread)) {
    start.kernel.threads[0] *= 2;
    KernelPlan wider = schedule(start, target, timer);
    if (wider.shared_bytes <= target.shared_bytes && wider.registers.needed < plan.registers.needed) {
      wider.remarks.add(Remark::Kind::Schedule, kernel.at,
                        "{} threads, since each of {} would need about {} registers and could have {}",
                        wider.threads().count, plan.threads().count, plan.registers.needed, plan.registers.available);
      plan = std::move(wider);
    }
  }
  plan = run(kOrdering, std::move(plan), {target}, timer);
  if (plan.shared_bytes > target.shared_bytes) throw too_much_shared_memory(plan, target);
  return plan;
}

}  // namespace tileweave::compiler
