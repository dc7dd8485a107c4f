#pragma once

#include <string>
#include <vector>

#include "ir/expr.h"

namespace tileweave::ir {

/// A user's layout function, traced once: `outputs` are integer expressions of `inputs`, which range over `shape`.
struct IndexMap {
  std::vector<Var> inputs;
  std::vector<Expr> shape;
  std::vector<Expr> outputs;

  std::vector<Expr> apply(const std::vector<Expr>& indices) const;
  /// For each output, one more than its greatest value can be.
  std::vector<Expr> output_shape() const;
  /// The row-major position of `indices`' image in `output_shape`.
  Expr offset(const std::vector<Expr>& indices) const;
  /// The values of an expression of the inputs, over all of the shape in row-major order. The shape must be constant.
  std::vector<int64_t> tabulate(const Expr& value) const;
};

std::string to_text(const IndexMap& map);

}  // namespace tileweave::ir
