#include "compiler/pass_list.h"

#include "nvidia/passes/passes.h"

namespace tileweave::compiler {
namespace {

/// These carry out what the author declared. They see the kernel as it was recorded, and know no facts about it.
constexpr auto kExpansion = std::to_array<Pass>({
    {"expand-collectives", passes::expand_collectives},
    {"resolve-parts", passes::resolve_parts},
    {"expand-scales", passes::expand_scales},
    {"initialize-statics", passes::initialize_statics},
    {"scope-block-barriers", passes::scope_block_barriers},
    {"split-at-grid-barriers", passes::split_at_grid_barriers},
    {"flatten-irregular-buffers", passes::flatten_irregular_buffers},
    {"expand-reducers", passes::expand_reducers},  // Needs the parallel loops that a thread layout may replace.
    {"apply-thread-layouts", passes::apply_thread_layouts},
    {"name-gathers", passes::name_gathers},
    {"apply-memory-layouts", passes::apply_memory_layouts},
});

constexpr auto kTiling = std::to_array<Pass>({
    {"split-tiles", passes::split_tiles},
});

constexpr auto kDistribution = std::to_array<Pass>({
    {"order-clusters", passes::order_clusters},
    {"promote-variables", passes::promote_variables},
    {"elect-updaters", passes::elect_updaters},
    {"find-thread-scopes", passes::find_thread_scopes},  // From here on, each collective knows its threads.
    {"check-uniformity", passes::check_uniformity},
    {"fold-conditions", passes::fold_conditions},
    {"load-unpacked-tiles", nvidia::load_unpacked_tiles},
    {"prepare-scaled-gemms", nvidia::prepare_scaled_gemms},
    {"place-tensor-memory", nvidia::place_tensor_memory},  // From here on, every fragment is in registers.
    {"drop-leading-wait", passes::drop_leading_wait},
    {"recognize-copies", passes::recognize_copies},
    {"drop-dead-copies", passes::drop_dead_copies},
    {"separate-overlaps", passes::separate_overlaps},
    {"frame-barriers", nvidia::frame_barriers},
    {"settle-gemm-waits", nvidia::settle_gemm_waits},
    {"localize-fragments", passes::localize_fragments},
    {"swap-gemm-operands", nvidia::swap_gemm_operands},
    {"find-unwritten-registers", passes::find_unwritten_registers},
    {"group-tile-loads", passes::group_tile_loads},
    {"prepare-prefetching", passes::prepare_prefetching},
    {"stage-loads", passes::stage_loads},
    {"skip-idle-masks", passes::skip_idle_masks},
    {"choose-shared-layouts", passes::choose_shared_layouts},
    {"split-lifetimes", passes::split_lifetimes},
    {"choose-manual-copies", nvidia::choose_manual_copies},
    {"fold-clears", passes::fold_clears},
    {"pad-gemms", nvidia::pad_gemms},
    {"choose-gemms", nvidia::choose_gemms},
    {"accumulate-in-cells", nvidia::accumulate_in_cells},
    {"expand-tile-ops", passes::expand_tile_ops},
    {"infer-layouts", passes::infer_layouts},  // From here on, every fragment has a layout.
    {"distribute-loops", passes::distribute_loops},
    {"bypass-shared-tiles", passes::bypass_shared_tiles},
    {"hoist-conversions", passes::hoist_conversions},
    {"avoid-bank-conflicts", passes::avoid_bank_conflicts},
    {"follow-gemm-waits", nvidia::follow_gemm_waits},
});

constexpr auto kScheduling = std::to_array<Pass>({
    {"specialize-warps", nvidia::specialize_warps},
    {"expand-unfolds", passes::expand_unfolds},
    {"choose-stores", nvidia::choose_stores},
    {"persist-blocks", passes::persist_blocks},
    {"land-loads", passes::land_loads},
    {"schedule-loops", passes::schedule_loops},  // No other pass moves work across iterations.
    {"hoist-loads", passes::hoist_loads},
    {"batch-loads", passes::batch_loads},
    {"expand-copies", passes::expand_copies},
    {"place-gemm-waits", nvidia::place_gemm_waits},
    {"allocate-cells", nvidia::allocate_cells},
    {"place-proxy-fences", nvidia::place_proxy_fences},
    {"allocate-shared-memory", passes::allocate_shared_memory},
    {"budget-registers", nvidia::budget_registers},
    {"grant-registers", nvidia::grant_registers},
});

constexpr auto kOrdering = std::to_array<Pass>({
    {"drop-idle-channel-ops", passes::drop_idle_channel_ops},
    {"branch-by-warp", nvidia::branch_by_warp},
    {"split-branches", passes::split_branches},
    {"place-barriers", passes::place_barriers},
    {"emulate-barriers", nvidia::emulate_barriers},
    {"widen-indices", passes::widen_indices},
    {"wrap-arithmetic", passes::wrap_arithmetic},
    {"cluster-pairs", passes::cluster_pairs},
    {"chain-launches", nvidia::chain_launches},
});

}  // namespace

std::span<const Pass> passes_of(Phase phase) {
  switch (phase) {
    case Phase::Expansion: return kExpansion;
    case Phase::Tiling: return kTiling;
    case Phase::Distribution: return kDistribution;
    case Phase::Scheduling: return kScheduling;
    case Phase::Ordering: break;
  }
  return kOrdering;
}

}  // namespace tileweave::compiler
