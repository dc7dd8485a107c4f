#pragma once

#include "passes/passes.h"

namespace tileweave::passes {

/// The slots that the loads of a loop get; 0 if the loop is not pipelined.
int pipeline_depth(const Stmt& stmt, const Strategy& strategy);

/// The shared buffer that `stmt` overwrites from global memory, if that is all that it does.
Buffer tile_loaded_by(const Stmt& stmt);

}  // namespace tileweave::passes
