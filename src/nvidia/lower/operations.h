#pragma once

#include "ir/channel.h"
#include "layout/distributed_ops.h"
#include "nvidia/lower/context.h"
#include "nvidia/ops/machine_ops.h"

/// Each collective as per-thread code. Accesses keep their logical indices, and get addresses and guards afterwards.
namespace tileweave::lower {

using analysis::Site;

/// With `asynchronous`, plain copies from global to shared memory may use cp.async.
ir::Block lower_loop(const layout::DistributedLoop& loop, const Location& at, const Site& site, bool asynchronous,
                     Context& context);

ir::Block lower_mma_sync(const nvidia::TensorGemm& op, const Location& at, const Site& site, Context& context);
ir::Block lower_wgmma(const nvidia::TensorGemm& op, const Location& at, const Site& site, Context& context);
ir::Block lower_wgmma_wait(const nvidia::WgmmaWait& wait, const Location& at, Context& context);

/// For one thread to run. The bytes are counted on the mbarrier at the shared address `barrier`.
ir::Block lower_tma_load(const nvidia::TmaTransfer& transfer, const ir::Expr& barrier, const Location& at,
                         Context& context);
ir::Block lower_tma_store(const nvidia::TmaStore& store, const Location& at, const Site& site, Context& context);
ir::Block lower_tma_store_wait(const nvidia::TmaStoreWait& wait, const Location& at, const Site& site);
ir::Stmt prefetch_tensor_map(const TensorMap& map, const Location& at);

/// Any statement of ir/channel.h but `Roles`.
std::optional<ir::Block> lower_channel_op(const ir::Stmt& stmt, Context& context);
/// For one thread to run before any uses the channels.
ir::Block initialize_barriers(const std::vector<ir::ChannelRef>& channels, const Location& at);
/// For every thread to run before it uses them.
ir::Block initialize_cursors(const std::vector<ir::ChannelRef>& channels, const Location& at);

/// Barriers, fences, and the groups of cp.async.
std::optional<ir::Block> lower_synchronization(const ir::Stmt& stmt, const Site& site, Context& context);
/// Grid barriers and dependent launch.
std::optional<ir::Block> lower_grid_op(const ir::Stmt& stmt, const Site& site, Context& context);
/// Orders this thread's accesses to shared memory before later ones by TMA and wgmma.
ir::Stmt fence_shared_proxy(const Location& at);
/// Makes the writes to global memory that this thread knows of visible to its TMA copies.
ir::Stmt fence_global_proxy(const Location& at);
ir::Stmt sync_warp(const Location& at, uint32_t lanes = ~0U);

}  // namespace tileweave::lower
