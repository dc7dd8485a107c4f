#pragma once

#include "ir/stmt.h"

namespace tileweave::lower {

/// Replaces the waits, fences and transfers of `block`. Accesses keep their logical indices.
ir::Block lower_remote_ops(const ir::Block& block);

}  // namespace tileweave::lower
