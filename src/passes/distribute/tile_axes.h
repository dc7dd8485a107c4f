#pragma once

#include "passes/passes.h"

namespace tileweave::passes {

/// The axes of on-chip buffers, and the loops, that a kernel uses to mean one and the same thing, such as the rows of
/// a tile of queries and of everything that is computed from them.
struct TileAxis {
  int64_t extent = 0;
  std::map<Buffer, int> buffers;
  std::set<ir::Var> loops;

  bool runs_along(const Buffer& buffer, int axis) const {
    return buffers.contains(buffer) && buffers.at(buffer) == axis;
  }
  /// Which of the tile's own axes it is, if the region is of one of its buffers.
  std::optional<size_t> position_in(const Region& region) const;
};

/// Those of an even extent that no buffer has twice, and that nothing sums over. The most used come first.
std::vector<TileAxis> tile_axes(const CompilationUnit& unit);

}  // namespace tileweave::passes
