#pragma once

#include "nvidia/passes/tensor_tiles.h"

namespace tileweave::nvidia {

/// Copies between `cells` and the whole of `fragment`, to which that gives a layout. Each thread has part of one row of
/// some tiles: warpgroups divide the tiles, and then the columns. Throws if the active threads cannot.
ir::Block move_cells(const TensorCells& cells, const ir::Buffer& fragment, bool stores, const Location& at,
                     const analysis::Site& site, analysis::CompilationUnit& unit);

}  // namespace tileweave::nvidia
