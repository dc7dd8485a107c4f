#pragma once

#include "analysis/compilation_unit.h"

namespace tileweave::analysis {

/// Whether the number of threads can make no difference to what the kernel does.
bool ignores_its_threads(const CompilationUnit& unit);

/// Gives such a kernel another number.
void set_threads(ir::Kernel& kernel, int threads);

}  // namespace tileweave::analysis
