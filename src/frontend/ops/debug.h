#pragma once

#include "frontend/ops/access.h"

/// Printing from a kernel, and calling the user's own CUDA code.
namespace tileweave::frontend {

/// Each thread that gets here prints a line. `value` is optional.
void print_value(Builder& b, const std::string& message, const Expr& value);
/// Prints a line for each element. Of a shared buffer or a fragment, only lane 0 of the block's warp `warp` does.
void print_tile(Builder& b, const std::string& message, const Operand& tile, int warp);

/// Calls `callee`, which is placed in the CUDA text as it is. With the type handle there is no result, and the call is
/// skipped if it would be given an address beyond the edge of a tensor.
Expr call_extern(Builder& b, DType type, const std::string& callee, const std::vector<Expr>& args);

}  // namespace tileweave::frontend
