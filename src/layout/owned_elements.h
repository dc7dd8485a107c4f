#pragma once

#include <vector>

#include "ir/expr.h"

namespace tileweave::layout {

/// Inverts a table that gives each element to one of `threads` threads: the number of the `step`th element that
/// `thread` owns. An empty handle unless the table is regular enough for a formula.
ir::Expr owned_element(const std::vector<int64_t>& owners, int64_t threads, const ir::Expr& thread,
                       const ir::Expr& step);

}  // namespace tileweave::layout
