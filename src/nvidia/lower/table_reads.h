#pragma once

#include "ir/stmt.h"

namespace tileweave::lower {

/// Moves reads of the rank table out of the loops in which they do not change, with the values that they need.
///
/// The CUDA compiler cannot: to it, any acquire may have changed the table. That also empties L1, so each read between
/// a wait and the next signal would add an iteration to L2.
ir::Block hoist_table_reads(const ir::Block& block);

}  // namespace tileweave::lower
