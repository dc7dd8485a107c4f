#pragma once

#include "ir/stmt.h"

namespace tileweave::lower {

/// Has each statement whose value is NaN tell the simulator of the operation that made it from operands that are not.
/// A NaN that its own statement discards is not reported, and neither is one that is only passed on.
ir::Block check_nans(const ir::Block& block);

}  // namespace tileweave::lower
