#pragma once

#include "passes/passes.h"

namespace tileweave::passes {

/// The slots that the loads of a loop get; 0 if the loop is not pipelined.
int pipeline_depth(const Stmt& stmt, const Strategy& strategy);

/// The shared buffer that `stmt` overwrites from global memory, if that is all that it does.
Buffer tile_loaded_by(const Stmt& stmt);

/// The shared buffers that the tile operations in `stmt` write from global memory, whole or not. Empty if it does
/// anything else.
std::vector<Buffer> tiles_loaded_by(const Stmt& stmt);

/// `stmt`, which loads tiles, without its writes to any but `tile`.
Stmt part_that_loads(const Buffer& tile, const Stmt& stmt);

}  // namespace tileweave::passes
