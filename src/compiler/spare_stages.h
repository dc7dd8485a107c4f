#pragma once

#include <optional>

#include "analysis/compilation_unit.h"
#include "target/target.h"

namespace tileweave::compiler {

/// The depth to give the pipelines of `unit`, a schedule of `distributed`, if they would gain from more than they have.
/// That is so for loops that only load and multiply, in a block that has its SM to itself; others measured slower.
std::optional<int> stages_worth_having(const analysis::CompilationUnit& distributed,
                                       const analysis::CompilationUnit& unit, const target::Target& target);

}  // namespace tileweave::compiler
