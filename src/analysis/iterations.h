#pragma once

#include "ir/tile_ops.h"

/// What the iterations of a parallel loop touch, found by enumerating them.
namespace tileweave::analysis {

/// Whether a loop of these extents has a constant number of iterations, from 1 to `most`.
bool can_enumerate(const std::vector<ir::Expr>& extents, int64_t most = int64_t{1} << 20);

/// The accesses of `loop` to memory and fragments, with subscripts in its own variables rather than names for them.
std::vector<ir::Access> accesses_of(const ir::Parallel& loop);

/// Whether `index` is plain arithmetic on the variables of `loop`.
bool is_own_function(const ir::Expr& index, const ir::Parallel& loop);

/// Whether one iteration is known to read an element that another stores. That is ordered only if one thread runs both.
bool iterations_interact(const ir::Parallel& loop);

}  // namespace tileweave::analysis
