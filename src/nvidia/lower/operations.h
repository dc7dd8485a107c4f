#pragma once

#include "ir/channel.h"
#include "layout/distributed_ops.h"
#include "nvidia/lower/context.h"
#include "nvidia/ops/machine_ops.h"

/// Each collective as per-thread code. Accesses keep their logical indices, and get addresses and guards afterwards.
namespace tileweave::lower {

/// With `asynchronous`, plain copies from global to shared memory may use cp.async.
Block lower_loop(const layout::DistributedLoop& loop, const Location& at, const Site& site, bool asynchronous,
                 Context& context);

Block lower_mma_sync(const nvidia::TensorGemm& op, const Location& at, const Site& site, Context& context);
Block lower_wgmma(const nvidia::TensorGemm& op, const Location& at, const Site& site, Context& context);
Block lower_wgmma_wait(const nvidia::WgmmaWait& wait, const Location& at, Context& context);
/// Any statement of nvidia/ops/cell_ops.h.
std::optional<Block> lower_cell_op(const Stmt& stmt, const Site& site, Context& context);
/// A thread's part of a fragment as whole words, which the statements added to `block` fill.
Buffer pack_into_words(const Buffer& registers, const Location& at, Block& block);

/// For one thread to run. The bytes are counted on the mbarrier at the shared address `barrier`, which with
/// `paired` is that of the pair's first block.
Block lower_tma_load(const nvidia::TmaTransfer& transfer, const Expr& barrier, bool paired, const Location& at,
                     Context& context);
/// The same, into each block of the cluster that has a bit in `ranks`, and on the barrier of each.
Block lower_tma_multicast(const nvidia::TmaTransfer& transfer, const Expr& barrier, int ranks, const Location& at,
                          Context& context);
Block lower_tma_store(const nvidia::TmaStore& store, const Location& at, const Site& site, Context& context);
Block lower_tma_store_wait(const nvidia::TmaStoreWait& wait, const Location& at, const Site& site);
/// The map of a tile of 4-bit elements counts bytes.
Expr column_in_map(const Expr& column, const Buffer& tile);
Stmt prefetch_tensor_map(const TensorMap& map, const Location& at);

/// Any statement of ir/channel.h but `Roles`.
std::optional<Block> lower_channel_op(const Stmt& stmt, Context& context);
/// For one thread to run before any uses the channels.
Block initialize_barriers(const std::vector<ir::ChannelRef>& channels, const Location& at);
/// For every thread to run before it uses them.
Block initialize_cursors(const std::vector<ir::ChannelRef>& channels, const Location& at);
/// For each role to run last.
Block await_last_arrivals(const std::vector<ir::ChannelRef>& channels, int role, const Location& at);

/// Barriers, fences, and the groups of cp.async.
std::optional<Block> lower_synchronization(const Stmt& stmt, const Site& site, Context& context);
/// Grid barriers and dependent launch.
std::optional<Block> lower_grid_op(const Stmt& stmt, const Site& site, Context& context);
/// Orders this thread's accesses to shared memory before later ones by TMA and wgmma.
Stmt fence_shared_proxy(const Location& at);
/// Makes the writes to global memory that this thread knows of visible to its TMA copies.
Stmt fence_global_proxy(const Location& at);
Stmt sync_warp(const Location& at, uint32_t lanes = ~0U);

}  // namespace tileweave::lower
