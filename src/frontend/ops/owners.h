#pragma once

#include "frontend/builder.h"
#include "frontend/index_map.h"

/// Thread mappings that the user chooses. A map takes an element's indices and a replica number to a thread.
///
/// A mapping can be told from any other only by a parallel loop that depends on which thread runs an iteration: one
/// that uses a thread's own values, its local arrays or its warp, or whose iterations update one element. Such a loop
/// becomes a sequential one in each thread, over the iterations that the map gives it, and reaches fragments through
/// shared memory. For all other loops the compiler's own mapping stands.
namespace tileweave::ir {

/// For the loops of the open kernel that access `fragment`.
void set_fragment_layout(Builder& b, const Buffer& fragment, const IndexMap& map);
/// For the parallel loop that has just been opened, whose variables are `indices`.
void set_loop_layout(Builder& b, const std::vector<Expr>& indices, const IndexMap& map);

}  // namespace tileweave::ir
