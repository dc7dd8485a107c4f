#pragma once

#include "ir/stmt.h"

namespace tileweave::lower {

/// Drops the bindings and local stores that nothing reads, and the control flow that this leaves empty.
ir::Block remove_dead_code(ir::Block block);

}  // namespace tileweave::lower
