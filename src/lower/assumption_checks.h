#pragma once

#include "analysis/site.h"

namespace tileweave::lower {

/// For the simulator alone: asserts each assumption that is not proved, before anything relies on it.
ir::Block check_assumptions(const ir::Block& block, const analysis::Site& start);

}  // namespace tileweave::lower
