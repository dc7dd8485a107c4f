#pragma once

#include "ir/expr.h"

namespace tileweave::ir {

/// `expr` with its operations on integer constants carried out, such as those that a substitution leaves.
Expr folded(const Expr& expr);

}  // namespace tileweave::ir
