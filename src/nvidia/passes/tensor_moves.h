#pragma once

#include "analysis/site.h"
#include "nvidia/passes/tensor_cells.h"

namespace tileweave::nvidia {

/// Copies between `box` and the whole of `fragment`, to which that gives a layout. Each thread has part of some runs of
/// one lane: warpgroups divide the runs, and then their columns. Throws if the active threads cannot.
ir::Block move_cells(const CellBox& box, const ir::Buffer& fragment, bool stores, const Location& at,
                     const analysis::Site& site, analysis::CompilationUnit& unit);

}  // namespace tileweave::nvidia
