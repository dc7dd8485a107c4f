#pragma once

#include "analysis/variance.h"
#include "ir/channel.h"
#include "nvidia/ops/machine_ops.h"
#include "nvidia/passes/passes.h"

namespace tileweave::nvidia {

/// A copy that the producer takes over, and the statements of its block that need it to have ended.
struct ChannelFill {
  ir::ChannelRef channel;
  TmaTransfer transfer;
  size_t first_reader = 0, last_reader = 0;
};

struct ChannelSet {
  std::vector<ir::ChannelRef> channels;
  std::map<const void*, ChannelFill> fills;  // By `fill_identity`.
  analysis::Alignment alignment;             // The unit's, with what the transfers assume.
};

/// Tells one `Copy` or `Unfold` from all others; null for any other statement.
const void* fill_identity(const ir::Stmt& stmt);

/// Whether `stmt` is such a statement, from global to shared memory.
bool fills_shared_tile(const ir::Stmt& stmt);

/// The shared buffers that can be channels: every access to one follows, in the same block, a copy that fills it whole
/// and that the producer can work out alone. `unknown` tells what it cannot. Empty unless a pipelined loop gains.
ChannelSet find_channels(const CompilationUnit& unit, const Strategy& strategy, const analysis::Variance& unknown,
                         Remarks& remarks);

}  // namespace tileweave::nvidia
