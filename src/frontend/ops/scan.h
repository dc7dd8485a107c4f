#pragma once

#include "frontend/ops/access.h"
#include "ir/tile_ops.h"

/// Scans, and reductions by a function of the author's. A negative `dim` counts from the last axis.
namespace tileweave::frontend {

/// An associative function of two tuples: `body`, and then `results`, in terms of `left` and `right`. It need not be
/// commutative, nor have an identity. Each result has the type of its two operands.
struct Combination {
  std::vector<Expr> left, right;  // Variables that nothing binds.
  Block body;
  std::vector<Expr> results;
};

/// Folds the tuples of elements along one axis of `sources`, in order and in the types of `results`.
void fold(Builder& b, const Combination& function, const std::vector<Operand>& sources,
          const std::vector<Operand>& results, int dim);

/// The same for each prefix, its last element included. `results` may be `sources`.
void scan(Builder& b, const Combination& function, const std::vector<Operand>& sources,
          const std::vector<Operand>& results, int dim, bool reverse);
void scan(Builder& b, Combiner combiner, const Operand& src, const Operand& dst, int dim, bool reverse);

}  // namespace tileweave::frontend
