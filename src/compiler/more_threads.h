#pragma once

#include "analysis/compilation_unit.h"
#include "target/target.h"

/// `threads` is a hint for a kernel that never observes its threads. Twice as many each hold and do half as much.
namespace tileweave::compiler {

/// Whether `unit`, as the passes made it of `start`, may gain from twice the threads.
bool may_gain_from_more_threads(const analysis::CompilationUnit& start, const analysis::CompilationUnit& unit,
                                const target::Target& target);

/// Whether `wider`, which has them, is the better one. If so it gets a remark that says why.
bool gains(analysis::CompilationUnit& wider, const analysis::CompilationUnit& unit, const target::Target& target);

}  // namespace tileweave::compiler
