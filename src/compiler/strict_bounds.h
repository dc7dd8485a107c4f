#pragma once

#include "ir/function.h"

namespace tileweave::compiler {

/// Has the simulator report each access that leaves its tensor because of an index that was loaded from memory.
///
/// The *loaded part* of an index is its loaded terms plus its constants: `page * 16` in `page * 16 + i`. An element or
/// a whole tile that is outside is reported only if the loaded part is outside too. So a tile that starts at a loaded
/// offset may still hang over the edge.
ir::Function with_strict_bounds(ir::Function function);

}  // namespace tileweave::compiler
