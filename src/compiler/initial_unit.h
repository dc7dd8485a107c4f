#pragma once

#include "analysis/compilation_unit.h"
#include "compiler/compile.h"

namespace tileweave::compiler {

/// The variables of the parameters' shapes and strides that are no parameters themselves, in order of appearance.
std::vector<ir::Var> dynamic_sizes(const ir::Function& function);

/// `kernel` with one flat thread index, and with what is known of its surroundings.
analysis::CompilationUnit initial_unit(const ir::Function& function, const ir::Kernel& kernel, const Options& options);

}  // namespace tileweave::compiler
