#pragma once

#include "nvidia/passes/find_channels.h"

/// The producer runs ahead of the user's threads, or behind them, yet must read what they would have read.
///
/// In a kernel that keeps to itself, it reads only tensors that nobody writes. In one that waits or signals, any tensor
/// may change, so the two sides meet wherever the order of a read by the producer could matter:
///
///     wait(ready)        A meeting follows, so that the loads see what was signalled.
///     n = count[0]
///     for k < n: ...
///     signal(done)       A meeting comes first, since `count` may now be overwritten.
///
/// Tiles need no meeting of the second kind, as the consumers wait for each load before they signal.
namespace tileweave::nvidia {

/// What the producer cannot work out for itself.
analysis::Variance unknown_to_producer(const CompilationUnit& unit);

/// Whether the producer runs `stmt` too. It may leave out statements nested in it.
bool producer_repeats(const ir::Stmt& stmt, const analysis::Variance& unknown);

/// The kernel's body with a `RoleBarrier` on `meetings` wherever one is needed.
ir::Block with_meetings(const CompilationUnit& unit, const ChannelSet& set, const analysis::Variance& unknown,
                        const ir::ChannelRef& meetings);

}  // namespace tileweave::nvidia
