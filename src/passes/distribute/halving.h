#pragma once

#include "passes/distribute/tile_axes.h"

namespace tileweave::passes {

/// The kernel with twice the blocks, each of which does the work of half of `axis`, if the halves need nothing of each
/// other. What does not lie along the axis is computed by both, and stored by the first. If the second would store
/// nothing, as when a tensor is shorter than half a tile, the grid stays as it is.
///
/// The kernel must ignore its threads, and have no cluster.
std::optional<CompilationUnit> halved(const CompilationUnit& unit, const TileAxis& axis);

}  // namespace tileweave::passes
