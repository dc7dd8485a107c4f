#pragma once

#include "ir/function.h"

namespace tileweave::compiler {

/// Given NVRTC's `complaint` about `function`: if that concerns CuTe, CUTLASS or TileLang's own C++ templates, throws
/// one error that says so in its place. Extern code that brings those along compiles, and so never gets here.
void blame_missing_library(const ir::Function& function, const CompileError& complaint);

}  // namespace tileweave::compiler
