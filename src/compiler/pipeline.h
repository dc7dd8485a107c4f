#pragma once

#include "analysis/compilation_unit.h"
#include "compiler/pass_runner.h"
#include "target/target.h"

namespace tileweave::compiler {

/// Runs the passes over tile IR, under the best strategy that fits the target.
analysis::CompilationUnit run_passes(analysis::CompilationUnit start, const target::Target& target, StepTimer& timer);

}  // namespace tileweave::compiler
