#pragma once

#include "frontend/ops/access.h"
#include "ir/tile_ops.h"

/// Reductions and scans along one axis. A negative `dim` counts from the last.
namespace tileweave::ir {

struct ReduceOptions {
  int dim = -1;
  bool clear = true;
  bool absolute = false;
};

/// Folds `src` into `dst`, in the type of `dst`. Two local buffers are folded by each thread for itself.
void reduce(Builder& b, Combiner combiner, const Operand& src, const Operand& dst, const ReduceOptions& options = {});

/// An inclusive scan, in the type of `dst`, which may be `src`.
void scan(Builder& b, Combiner combiner, const Operand& src, const Operand& dst, int dim, bool reverse);

/// Whether any element of `operand` is not zero, or (if `all`) every one; each thread tests them all.
Expr test_elements(Builder& b, const Operand& operand, bool all);

}  // namespace tileweave::ir
