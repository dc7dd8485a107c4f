#pragma once

#include "passes/passes.h"

namespace tileweave::passes {

/// Roughly how many cycles a block takes on an SM of its own, judging by its tile operations.
double block_cycles(const CompilationUnit& unit, const target::Target& target);

}  // namespace tileweave::passes
