#pragma once

#include "ir/control.h"
#include "nvidia/lower/context.h"

namespace tileweave::lower {

/// Whether a short loop of one thread walks along a row in memory, and means the same as a vectorized one.
/// Its extent must be a positive, even constant.
bool gains_from_vectors(const ir::For& loop, const Site& site, Context& context);

}  // namespace tileweave::lower
