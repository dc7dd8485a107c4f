#pragma once

#include "analysis/site.h"

namespace tileweave::lower {

/// For the simulator alone: tests each index into shared memory that is not proved to be inside its buffer.
///
/// In PTX all buffers are one array, so the simulator could not tell a stray access from one to the next buffer.
/// Accesses keep their logical indices.
ir::Block check_shared_indices(const ir::Block& block, analysis::Site site);

}  // namespace tileweave::lower
