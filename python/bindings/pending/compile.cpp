#include "compiler/compile.h"

#include "support/error.h"

namespace tileweave::compiler {

Lowered lower(const ir::Function&, const Options&) { throw InternalError("this build has no compiler"); }
Compiled compile(const ir::Function&, const Options&) { throw InternalError("this build has no compiler"); }

}  // namespace tileweave::compiler
