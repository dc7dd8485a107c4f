#pragma once

#include "frontend/ops/access.h"
#include "ir/tile_ops.h"

/// Reducers: fragments that collect contributions from the iterations of parallel loops.
///
/// They are gone when their kernel is complete. An update whose indices are loop variables goes to a fragment of the
/// loop's own shape, with one element for each iteration, and closing the reducer reduces that fragment. Any other
/// term of a float sum goes to `ThreadSums`. The rest, whose order cannot show, are atomics on a shared copy.
namespace tileweave::ir {

/// To open it, `fill` it or call `open_reducer`; to update it, store `r[k] + v` (or the like) or call `update_reducer`.
Buffer allocate_reducer(Builder& b, const std::vector<Expr>& shape, DType dtype, Combiner combiner);
/// `initial` is optional, and counts once.
void open_reducer(Builder& b, const Buffer& reducer, const Expr& initial);
void update_reducer(Builder& b, const Operand& element, const Expr& value);
/// From here on the reducer reads as a fragment.
void close_reducer(Builder& b, const Buffer& reducer);

}  // namespace tileweave::ir
