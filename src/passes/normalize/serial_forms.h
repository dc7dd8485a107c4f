#pragma once

#include "ir/stmt.h"

namespace tileweave::passes {

/// `block` for one thread that works alone: its tile operations and parallel loops become sequential loops.
ir::Block for_one_thread(const ir::Block& block);

}  // namespace tileweave::passes
