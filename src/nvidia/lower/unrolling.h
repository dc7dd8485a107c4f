#pragma once

#include "ir/stmt.h"

namespace tileweave::lower {

/// Settles which loops of thread IR the CUDA compiler unrolls.
///
/// Registers cannot be indexed at run time, so a loop whose variable picks them unrolls. Any other loop does so only
/// for speed, and a long one only in part: the CUDA compiler's time grows with the square of a stretch of straight
/// code.
ir::Block settle_unrolling(const ir::Block& body);

}  // namespace tileweave::lower
