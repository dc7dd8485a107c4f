#pragma once

#include "support/dtype.h"
#include "support/error.h"

namespace tileweave::ir {

/// Throws unless an expression can have this type.
inline void require_values(DType type, const Location& at) {
  if (!type.is_opaque()) return;
  throw CompileError(at, "a kernel cannot read, write or compute a single {}", type.packed())
      .help("such a tile can only be copied from a tensor, and multiplied into tensor memory");
}

}  // namespace tileweave::ir
