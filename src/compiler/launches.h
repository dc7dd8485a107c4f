#pragma once

#include "compiler/pass_runner.h"

namespace tileweave::compiler {

struct ScheduledLaunch {
  ir::Kernel source;  // As its author wrote it, but with the tiles and the part of the grid that this launch has.
  analysis::CompilationUnit unit;
};

using UnitMaker = std::function<analysis::CompilationUnit(const ir::Kernel&)>;

/// Takes each kernel through the passes after expansion. One whose last wave is cut off makes two launches.
std::vector<ScheduledLaunch> schedule_launches(const std::vector<ir::Kernel>& kernels, const UnitMaker& start_of,
                                               const target::Target& target, StepTimer& timer);

}  // namespace tileweave::compiler
