#pragma once

#include <optional>

#include "analysis/compilation_unit.h"
#include "target/target.h"

namespace tileweave::compiler {

/// The depth to give the pipelines of `unit`, a schedule of `distributed`, if another would be better. More stages
/// pay where they cost no resident block, except in a block that has its SM to itself and enough work of its own.
std::optional<int> stages_worth_having(const analysis::CompilationUnit& distributed,
                                       const analysis::CompilationUnit& unit, const target::Target& target);

}  // namespace tileweave::compiler
