#pragma once

#include "nvidia/passes/passes.h"
#include "passes/schedule/roles.h"

namespace tileweave::nvidia {

struct ChannelSet {
  passes::RoleAssignment assignment;
  analysis::Alignment alignment;  // The unit's, with what the transfers assume.
};

/// Whether `stmt` is a `Copy` or an `Unfold` from global to shared memory, or an `AssembleTile` of such copies.
bool fills_shared_tile(const Stmt& stmt);

/// The shared buffers that TMA can fill as channels: every access to one follows, in the same block, a copy that fills
/// it whole and that the producer can work out alone. `unknown` tells what it cannot. Empty unless a pipelined loop
/// gains.
ChannelSet find_channels(const CompilationUnit& unit, const Strategy& strategy, const analysis::Variance& unknown,
                         Remarks& remarks);

}  // namespace tileweave::nvidia
