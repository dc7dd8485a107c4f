#pragma once

#include "frontend/ops/access.h"
#include "ir/tile_ops.h"

/// Reductions along one axis, where a negative `dim` counts from the last; and reducers (ir/reducer_ops.h).
namespace tileweave::frontend {

struct ReduceOptions {
  int dim = -1;
  bool clear = true;
  bool absolute = false;
};

/// Folds `src` into `dst`, in the type of `dst`. Two local buffers are folded by each thread for itself.
void reduce(Builder& b, Combiner combiner, const Operand& src, const Operand& dst, const ReduceOptions& options = {});

/// Whether any element of `operand` is not zero, or (if `all`) every one; each thread tests them all.
Expr test_elements(Builder& b, const Operand& operand, bool all);

/// To open it, `fill` it or call `open_reducer`; to update it, store `r[k] + v` (or the like) or call `update_reducer`.
Buffer allocate_reducer(Builder& b, const std::vector<Expr>& shape, DType dtype, Combiner combiner);
/// `initial` is optional, and counts once.
void open_reducer(Builder& b, const Buffer& reducer, const Expr& initial);
void update_reducer(Builder& b, const Operand& element, const Expr& value);
/// From here on the reducer reads as a fragment.
void close_reducer(Builder& b, const Buffer& reducer);

}  // namespace tileweave::frontend
