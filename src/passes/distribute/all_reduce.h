#pragma once

#include "analysis/compilation_unit.h"
#include "ir/tile_ops.h"

namespace tileweave::passes {

/// Combines the values that different threads hold for one element of `partial`, and leaves the result in all of them.
/// `loop` is the layout that made the partial results: its thread digits along `dim` tell the threads to combine.
ir::Block all_reduce(analysis::CompilationUnit& unit, const ir::Buffer& partial, const layout::RegisterLayout& loop,
                     int dim, ir::Combiner combiner, const Location& at);

/// Whether this thread is the first of those whose values that would combine.
ir::Expr is_first_to_combine(const layout::RegisterLayout& loop, int dim, const ir::Expr& thread);

}  // namespace tileweave::passes
